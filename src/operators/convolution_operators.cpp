// Convolution and its two gradients. An image is NCHW, its filters are OCRS, and their output is NOPQ.
#include <algorithm>

#include "operators/products.h"
#include "ops/convolution.h"

namespace treadle::operators {
namespace {

using ir::Axes;
using ir::Expr;

// Far past any image, and small enough that sums of them fit 32 bits.
constexpr int64_t kLongestSide = 1 << 24;
constexpr int64_t kMostPixels = 1 << 30;

ops::Convolution shape_of(const Request& request) {
  const auto sweep = [&](char input, char filter, std::string_view stride, std::string_view padding) {
    return ops::Sweep{request.extent(input), request.extent(filter), request.integer(stride, 1, kLongestSide),
                      request.integer(padding, 0, kLongestSide)};
  };
  return {sweep('H', 'R', "stride[0]", "padding[0]"), sweep('W', 'S', "stride[1]", "padding[1]")};
}

void complete(Request& request) {
  const ops::Convolution shape = shape_of(request);
  for (const ops::Sweep& sweep : {shape.down, shape.across}) {
    if (sweep.filter >= 1 && sweep.filter <= sweep.input + 2 * sweep.padding) continue;
    request.refuse("a filter of ", shape.down.filter, " by ", shape.across.filter, " does not fit an image of ",
                   shape.down.input, " by ", shape.across.input, " with a padding of ", shape.down.padding, " by ",
                   shape.across.padding);
  }
  if (shape.down.output() * shape.across.output() > kMostPixels)
    request.refuse("an output of ", shape.down.output(), " by ", shape.across.output(), " has more than 2^30 pixels");
  request.set_extent('P', shape.down.output());
  request.set_extent('Q', shape.across.output());
}

// A gradient's caller says how large the tensor was for which it stands.
template <char kHeight, char kWidth>
void complete_with_size(Request& request) {
  request.set_extent(kHeight, request.integer("size[0]", 0, kLongestSide));
  request.set_extent(kWidth, request.integer("size[1]", 0, kLongestSide));
  complete(request);
}

// As many images as a tensor can hold, so that tiles and terms can be counted in 32 bits.
std::vector<Limits> by_images(const Request& request, const target::Target& /*target*/) {
  const int64_t elements = std::max(request.extent('C') * request.extent('H') * request.extent('W'),
                                    request.extent('O') * request.extent('P') * request.extent('Q'));
  return {{{'N', std::clamp<int64_t>((INT32_MAX - kLongestSide) / elements / 16 * 16, 16, kMostOfFreeAxis)}}};
}

void allow_halves(Builder& b) {
  if (!b.request.is("weight", "float32") && has_half_instructions(b.target)) b.graph.operand_type = ir::Type::kF16;
}

// `value` takes the axes [image, channel, pixel].
void store_images(Builder& b, const ir::Formula& value) {
  const ir::Tensor out = b.tensor("out");
  b.graph.scatter("out", {out.extents[0], out.extents[1], out.extents[2] * out.width()}, [&](Axes i) {
    return std::vector<ir::Assignment>{{out.name, {i[0], i[1], i[2] / out.width(), i[2] % out.width()}, value(i)}};
  });
}

void conv2d(Builder& b) {
  allow_halves(b);
  const ir::Tensor sums = ops::convolve(b.graph, shape_of(b.request), b.tensor("x"), b.tensor("weight"));
  store_images(b, [&](Axes i) { return finish_product(b, sums(i[0], i[1], i[2]), {i[1]}); });
}

void conv2d_of_nothing(Builder& b) {
  store_images(b, [&](Axes i) { return finish_product(b, 0.0F, {i[1]}); });
}

void gradient_of_input(Builder& b) {
  allow_halves(b);
  const ir::Tensor sums =
      ops::gradient_of_image(b.graph, shape_of(b.request), b.tensor("gradient"), b.tensor("weight"));
  store_images(b, [&](Axes i) { return sums(i[0], i[1], i[2]); });
}

void gradient_of_weight(Builder& b) {
  const ir::Formula sums = ops::gradient_of_filters(b.graph, shape_of(b.request), b.tensor("gradient"), b.tensor("x"),
                                                    busy_groups(b.target));
  const Expr height = b.extent('R');
  const Expr width = b.extent('S');
  b.graph.scatter("out", {b.extent('O'), b.extent('C') * height * width}, [&](Axes i) {
    const Expr line = i[1] / width;
    return std::vector<ir::Assignment>{
        {b.tensor("out").name, {i[0], line / height, line % height, i[1] % width}, sums(i)}};
  });
}

}  // namespace

std::vector<Operator> convolution_operators() {
  const auto sweep_and = [](std::vector<Option> more) {
    more.insert(more.begin(), {{"stride[0]"}, {"stride[1]"}, {"padding[0]"}, {"padding[1]"}});
    return more;
  };
  const std::vector<Option> with_size = sweep_and({{"size[0]"}, {"size[1]"}});
  const Parameter gradient{"gradient", "NOPQ", kFloats};
  return {{.name = "conv2d",
           .parameters = {{"x", "NCHW", kFloats},
                          {"weight", "OCRS", "=x"},
                          {"bias", "O", kFloats, Use::kOptionalInput},
                          {"out", "NOPQ", "=x", Use::kOutput}},
           .options = sweep_and({activation_option()}),
           .free_axes = "N",
           .define = conv2d,
           .complete = complete,
           .variants = by_images,
           .sliced_axis = 'N',
           .define_for_empty = conv2d_of_nothing},
          {.name = "conv2d_backward_input",
           .parameters = {gradient, {"weight", "OCRS", "=gradient"}, {"out", "NCHW", "=gradient", Use::kOutput}},
           .options = with_size,
           .free_axes = "N",
           .define = gradient_of_input,
           .complete = complete_with_size<'H', 'W'>,
           .variants = by_images,
           .sliced_axis = 'N'},
          {.name = "conv2d_backward_weight",
           .parameters = {gradient, {"x", "NCHW", "=gradient"}, {"out", "OCRS", "=gradient", Use::kOutput}},
           .options = with_size,
           .free_axes = "N",
           .define = gradient_of_weight,
           .complete = complete_with_size<'R', 'S'>,
           .variants = by_images}};
}

}  // namespace treadle::operators
