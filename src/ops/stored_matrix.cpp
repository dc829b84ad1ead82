#include "ops/stored_matrix.h"

namespace treadle::ops {

using ir::Expr;
using ir::Type;

Expr StoredMatrix::bits(const Field& field, const Expr& row, const Expr& index) const {
  const int64_t per_block = format->block / field.group;
  Expr value = 0;
  for (const Piece& piece : field.pieces()) {
    const Expr offset = piece.bit_offset(index % per_block);
    // Byte by byte, since blocks have no alignment.
    const auto byte = [&](int n) {
      return load(buffer, Type::kU8, {row, index / per_block * format->block_bytes + offset / 8 + n});
    };
    if (piece.bits < 8) value = value | ((byte(0) >> offset % 8) & ((1 << piece.bits) - 1)) << piece.lowest;
    for (int n = 0; n < piece.bits / 8; ++n) value = value | byte(n) << (8 * n + piece.lowest);
  }
  return value ^ field.flipped_bits;
}

Expr StoredMatrix::decoded(const Expr& row, const Expr& column) const {
  std::vector<Expr> values;
  for (const Field& field : format->fields)
    values.push_back(value_of(field.type, bits(field, row, column / field.group)));
  return format->decode(values);
}

Expr value_of(Type type, const Expr& bits) {
  switch (type) {
    case Type::kF32: return bitcast(bits);
    case Type::kF16: return make(ir::Op::kHalfToFloat, {bits});
    case Type::kBF16: return bitcast(bits << 16);
    case Type::kI8: return make(ir::Op::kSignExtend, {bits}, 8);
    default: return bits;
  }
}

}  // namespace treadle::ops
