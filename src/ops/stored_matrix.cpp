#include "ops/stored_matrix.h"

namespace treadle::ops {

using ir::Expr;
using ir::Type;

Expr StoredMatrix::bits(const Field& field, const Expr& row, const Expr& index) const {
  const int64_t per_block = format->block / field.group;
  const Expr offset = field.bit_offset(index % per_block);
  // Byte by byte, since blocks have no alignment.
  const auto byte = [&](int n) {
    return load(buffer, Type::kU8, {row, index / per_block * format->block_bytes + offset / 8 + n});
  };
  Expr value = bits_of(field.type) < 8 ? (byte(0) >> offset % 8) & bounds_of(field.type).high : byte(0);
  for (int n = 1; n < bits_of(field.type) / 8; ++n) value = value | byte(n) << 8 * n;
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
