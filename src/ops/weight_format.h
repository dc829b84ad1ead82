// A weight format is data: the bit fields of a stored block, and the formula that turns them into a number.
// Nothing after src/ops knows a format by name.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ir/expr.h"

namespace treadle::ops {

// Some neighbouring bits of a value.
struct Piece {
  int lowest = 0;
  int bits = 0;  // within one byte of the block, or whole bytes
  std::function<ir::Expr(const ir::Expr& i)> bit_offset;
};

struct Field {
  std::string name;
  ir::Type type = ir::Type::kF32;
  int64_t group = 1;  // consecutive weights that share one value
  // Where the block keeps its i-th value of this field. A value does not straddle a 32-bit word.
  std::function<ir::Expr(const ir::Expr& i)> bit_offset;
  // Flipped on reading. It makes a signed code unsigned, which is what dot instructions take.
  int64_t flipped_bits = 0;
  // In place of `bit_offset`, for a value that is gathered when the weights are loaded. Its other bits are 0.
  std::vector<Piece> gathered;

  std::vector<Piece> pieces() const;
};

// Quantizes by the largest weight of a block, for a format whose fields are a code and a scale.
struct Encoder {
  // `peak` is the block's first weight of the largest magnitude, with its sign.
  std::function<ir::Expr(const ir::Expr& peak)> scale;
  std::function<ir::Expr(const ir::Expr& weight, const ir::Expr& scale)> code;
};

struct WeightFormat {
  std::string name;
  int64_t block = 1;  // weights; a row that it does not divide is padded with zeros
  int64_t block_bytes = 4;
  std::vector<Field> fields;
  std::function<ir::Expr(std::span<const ir::Expr> fields)> decode;
  Encoder encoder;  // empty if we only read the format
  bool float_codes = false;

  bool is_quantized() const { return block > 1; }
  bool has_integer_codes() const { return is_quantized() && !float_codes; }
  int64_t padded(int64_t columns) const;
  int64_t row_bytes(int64_t columns) const;
};

const std::vector<WeightFormat>& weight_formats();
// Null if there is none of that name. It also knows the many with a zero point, such as u4_g128_f16.
const WeightFormat* find_format(std::string_view name);

}  // namespace treadle::ops
