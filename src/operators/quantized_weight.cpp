#include "operators/quantized_weight.h"

#include "ops/operand.h"
#include "support/arithmetic.h"

namespace treadle::operators {
namespace {

using ir::Axes;
using ir::Expr;

constexpr int64_t kCodesInWord = 8;
constexpr int64_t kUsualBlock = 128;

// `back` counts from the last dimension, which is 1.
int64_t extent_of(const Request& request, std::string_view parameter, int back) {
  const DLTensor& tensor = *request.tensor(request.index_of(parameter));
  return tensor.shape[tensor.ndim - back];
}

// Interleaved, each byte of a word holds one of four neighbours, so that one mask finds them all.
ir::Tensor halves_of_bytes(Builder& b, std::string_view codes, bool interleaved) {
  ir::View view = b.view(codes);
  view.first *= 2;
  view.extents.back() = view.extents.back() * 2;
  for (ir::View::Part& part : view.parts) part.stride = part.stride * 2;
  const int last = view.parts.back().dimension;
  const Expr byte = view.parts.back().stride;
  if (interleaved) {
    view.parts.back() = {last, byte * 4, kCodesInWord};
    view.parts.insert(view.parts.end(), {{last, byte, 1, 4}, {last, 1, 4, 2}});
  } else {
    view.parts.back() = {last, byte, 2};
    view.parts.push_back({last, 1, 1, 2});
  }
  return b.view_as(codes, ir::Type::kU4, view);
}

Expr element_of(const ir::Tensor& tensor, const Expr& matrix, const Expr& row, const Expr& column) {
  return tensor.extents.size() == 3 ? tensor(matrix, row, column) : tensor(row, column);
}

}  // namespace

int64_t block_length(int64_t extent, int64_t blocks) {
  if (extent == 0) return 1;
  if (blocks == 0) return 0;
  if (ceil_div(extent, kUsualBlock) == blocks) return kUsualBlock;
  return extent % blocks == 0 ? extent / blocks : 0;
}

void check_weight(const Request& request, const WeightParts& parts, int64_t columns) {
  const auto has = [&](std::string_view part) { return !part.empty() && request.has(part); };
  const bool has_nibbles = request.is(parts.codes, "uint8");
  const std::string_view codes = parts.codes;
  if (const int64_t width = extent_of(request, codes, 1); width * (has_nibbles ? 2 : 1) != columns) {
    request.refuse(codes, " has rows of ", width, has_nibbles ? " bytes, each with two 4-bit codes" : " elements",
                   ", and its input has ", columns, " columns");
  }
  if (has_nibbles && runtime::span_of(*request.tensor(request.index_of(codes))) > ir::View::kMostPlaces / 2 - 16)
    request.refuse(codes, " spans more than 2^30 bytes, which is the limit for 4-bit codes");
  if (has(parts.zeros) && !has_nibbles)
    request.refuse(parts.zeros, " is only for 4-bit codes, and ", codes, " is ",
                   runtime::type_name(request.type(codes)));
  if (!has(parts.scales)) {
    if (request.type(codes).bits == 8)
      request.refuse(codes, " is ", runtime::type_name(request.type(codes)), ", so it needs ", parts.scales);
    return;
  }
  const int64_t rows = extent_of(request, codes, 2);
  const int64_t down = extent_of(request, parts.scales, 2);
  const int64_t across = extent_of(request, parts.scales, 1);
  if (block_length(rows, down) == 0 || block_length(columns, across) == 0) {
    request.refuse(parts.scales, " has ", down, " by ", across, " numbers, which do not cut the ", rows, " by ",
                   columns, " of ", codes, " into equal blocks or blocks of 128");
  }
}

ops::Weight quantized_weight(Builder& b, const WeightParts& parts) {
  ops::Weight weight = b.weight(parts.codes);
  const bool has_nibbles = b.request.is(parts.codes, "uint8");
  const auto given = [&](std::string_view part) { return b.has(part) ? std::optional(b.tensor(part)) : std::nullopt; };
  const std::optional<ir::Tensor> scales = given(parts.scales);
  const std::optional<ir::Tensor> zeros = given(parts.zeros);
  if (has_nibbles) weight.columns *= 2;
  const int64_t down = block_length(weight.rows, scales ? extent_of(b.request, parts.scales, 2) : 1);
  const int64_t across = block_length(weight.columns, scales ? scales->width() : 1);
  weight.scales.columns = across;

  if (has_nibbles) {
    const bool interleaved = b.target.is_gpu() && weight.columns % kCodesInWord == 0 && across % kCodesInWord == 0;
    weight.format = interleaved ? ops::interleaved_nibbles() : ops::find_format("q4_0");
    weight.element = [=, codes = halves_of_bytes(b, parts.codes, interleaved)](Axes i) {
      const Expr zero = zeros ? element_of(*zeros, i[0], i[1] / down, i[2] / across) : 8;
      return to_float(element_of(codes, i[0], i[1], i[2]) - zero);
    };
  } else if (b.request.is(parts.codes, "int8")) {
    // Dot instructions take unsigned codes.
    weight.format = ops::find_format("q8_0");
    weight.element = [codes = b.view_as(parts.codes, ir::Type::kU8, b.view(parts.codes))](Axes i) {
      return to_float((element_of(codes, i[0], i[1], i[2]) ^ 0x80) - 128);
    };
  }
  if (scales) {
    weight.element = [=, unscaled = weight.element](Axes i) {
      return unscaled(i) * element_of(*scales, i[0], i[1] / down, i[2] / across);
    };
  }
  return weight;
}

}  // namespace treadle::operators
