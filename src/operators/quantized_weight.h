// A weight that the caller keeps as plain tensors: a matrix [N, K], or a stack of them with a dimension more.
//
//   codes    floats, float8_e4m3fn or int8; or uint8 [N, K / 2], which is two unsigned 4-bit codes, the low one first
//   scales   floats [R, G], each for a block of rows by columns
//   zeros    uint8 of the scales' shape, for 4-bit codes; 8 if there are none
//
// An element is (code - zero) * scale.
#pragma once

#include "operators/builder.h"

namespace treadle::operators {

inline constexpr std::string_view kCodes = "float8_e4m3fn int8 uint8";

// The names of parameters. The last two may be empty, or absent from a call.
struct WeightParts {
  std::string_view codes;
  std::string_view scales;
  std::string_view zeros;
};

// The length of each of `blocks` blocks that cover `extent`: 128 if that gives so many, in which case the last may be
// short, or else an equal share. 0 if there is none.
int64_t block_length(int64_t extent, int64_t blocks);

// For Operator::complete: refuses parts that make no weight of that many columns.
void check_weight(const Request& request, const WeightParts& parts, int64_t columns);

// On a GPU, 4-bit codes are seen in the order that suits its instructions. ops::Operand puts the input in that order.
ops::Weight quantized_weight(Builder& b, const WeightParts& parts);

}  // namespace treadle::operators
