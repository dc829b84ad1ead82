#include "ops/convolution.h"

#include "ops/long_product.h"
#include "support/arithmetic.h"

namespace treadle::ops {
namespace {

using ir::Axes;
using ir::Expr;
using ir::Tensor;

// An element of a filter, or of the patch that it covers.
struct Tap {
  Expr channel;
  Expr y;
  Expr x;
};

int64_t taps_of(const Convolution& shape, const Expr& channels) {
  return channels->integer * shape.down.filter * shape.across.filter;
}

Tap tap_at(const Convolution& shape, const Expr& index) {
  const Expr line = index / shape.across.filter;
  return {line / shape.down.filter, line % shape.down.filter, index % shape.across.filter};
}

// Zero outside the image.
Expr padded(const Tensor& image, const Expr& n, const Expr& channel, const Expr& y, const Expr& x) {
  const Expr inside = (Expr(0) <= y) & (y < image.extents[2]) & (Expr(0) <= x) & (x < image.extents[3]);
  return select(inside, image(n, channel, y, x), 0);
}

Expr patch(const Convolution& shape, const Tensor& image, const Expr& n, const Expr& pixel, const Tap& tap) {
  const auto place = [](const Sweep& sweep, const Expr& at, const Expr& offset) {
    return at * sweep.stride + offset - sweep.padding;
  };
  const int64_t width = shape.across.output();
  return padded(image, n, tap.channel, place(shape.down, pixel / width, tap.y),
                place(shape.across, pixel % width, tap.x));
}

// result[n, channel, pixel] = sum over k < depth of filter(channel, k) * other(n, pixel, k)
Tensor product(ir::Graph& graph, const std::vector<ir::Extent>& extents, int64_t depth, const ir::Formula& filter,
               const ir::Formula& other) {
  // Matrix instructions take whole steps.
  constexpr int64_t kStep = 32;
  std::vector<ir::Extent> all = extents;
  all.emplace_back(graph.operand_type == ir::Type::kF32 ? depth : round_up(depth, kStep));
  return graph.reduce("convolution", ir::Reducer::kSum, all, [&](Axes i) {
    const std::vector<Expr> at = {i[0], i[1], i[2], min(i[3], depth - 1)};
    return filter(at) * select(i[3] < depth, other(i), 0);
  });
}

}  // namespace

Tensor convolve(ir::Graph& graph, const Convolution& shape, const Tensor& image, const Tensor& filters) {
  const auto filter = [&](Axes i) {
    const Tap tap = tap_at(shape, i[3]);
    return filters(i[1], tap.channel, tap.y, tap.x);
  };
  return product(graph, {image.extents[0], filters.extents[0], shape.down.output() * shape.across.output()},
                 taps_of(shape, filters.extents[1]), filter,
                 [&](Axes i) { return patch(shape, image, i[0], i[2], tap_at(shape, i[3])); });
}

Tensor gradient_of_image(ir::Graph& graph, const Convolution& shape, const Tensor& gradient, const Tensor& filters) {
  const auto filter = [&](Axes i) {
    const Tap tap = tap_at(shape, i[3]);
    return filters(tap.channel, i[1], tap.y, tap.x);
  };
  // The output, if there is one, for which this tap lay on this pixel.
  const auto reached = [&](Axes i) {
    const Tap tap = tap_at(shape, i[3]);
    const Expr y = i[2] / shape.across.input + shape.down.padding - tap.y;
    const Expr x = i[2] % shape.across.input + shape.across.padding - tap.x;
    return select(equal(y % shape.down.stride, 0) & equal(x % shape.across.stride, 0),
                  padded(gradient, i[0], tap.channel, y / shape.down.stride, x / shape.across.stride), 0);
  };
  return product(graph, {gradient.extents[0], filters.extents[1], shape.down.input * shape.across.input},
                 taps_of(shape, filters.extents[0]), filter, reached);
}

ir::Formula gradient_of_filters(ir::Graph& graph, const Convolution& shape, const Tensor& gradient, const Tensor& image,
                                int64_t groups) {
  const int64_t width = shape.across.output();
  const int64_t pixels = shape.down.output() * width;
  const LongProduct sum{
      .extents = {gradient.extents[1], taps_of(shape, image.extents[1])},
      .length = image.extents[0] * pixels,
      .left = [&](Axes i) { return gradient(i[2] / pixels, i[0], i[2] % pixels / width, i[2] % width); },
      .right = [&](Axes i) { return patch(shape, image, i[2] / pixels, i[2] % pixels, tap_at(shape, i[1])); }};
  return long_product(graph, "filters", sum, groups);
}

}  // namespace treadle::ops
