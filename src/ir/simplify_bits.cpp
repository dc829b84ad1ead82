// Rules for bits. Their main work is to turn four fields picked from a word and packed again into one masked word.
#include <algorithm>
#include <bit>

#include "ir/linear.h"
#include "ir/simplify.h"

namespace treadle::ir {
namespace {

constexpr int64_t kEveryByte = 0x01010101;

bool fits_word(const Expr& expr) { return expr->bounds.low >= INT32_MIN && expr->bounds.high <= INT32_MAX; }
Expr as_word(int64_t bits) { return int64_t{static_cast<int32_t>(bits)}; }

// A value whose low byte is that of (word >> shift) & mask.
struct Field {
  Expr word;
  Expr shift = 0;
  int64_t mask = 0xFF;
};

Field field_of(Expr value) {
  Field field;
  if (value->op == Op::kSignExtend && value->integer >= 8) value = value->args[0];
  if (value->op == Op::kAnd && as_integer(value->args[1])) {
    field.mask &= value->args[1]->integer;
    value = value->args[0];
  }
  if (value->op == Op::kShiftRight) {
    field.shift = value->args[1];
    value = value->args[0];
  }
  field.word = value;
  return field;
}

Expr pack_fields(const std::vector<Expr>& bytes) {
  const Field first = field_of(bytes[0]);
  if (first.shift->bounds.low < 0 || first.shift->bounds.high > 7) return {};
  // The top byte's field may have lost its mask, where the shift alone clears those bits.
  const auto top = [&](int64_t mask) { return mask & (0xFF >> first.shift->bounds.low); };
  for (int i = 1; i < 4; ++i) {
    const Field field = field_of(bytes[i]);
    const bool same_mask = i < 3 ? field.mask == first.mask : top(field.mask) == top(first.mask);
    if (!same(field.word, first.word) || !same(field.shift, first.shift + 8 * i) || !same_mask) return {};
  }
  return (first.word >> first.shift) & as_word(first.mask * kEveryByte);
}

// Packs each term of a sum by itself, which is right while no byte carries into the next.
Expr pack_sums(const std::vector<Expr>& bytes) {
  const Linear first = linear_form(bytes[0]);
  if (first.terms.size() < 2 && first.constant == 0) return {};
  std::vector<std::vector<Expr>> columns(first.terms.size());
  for (const Expr& byte : bytes) {
    const Linear linear = linear_form(byte);
    if (byte->bounds.high > 0xFF || linear.constant != first.constant || linear.constant < 0 ||
        linear.terms.size() != columns.size()) {
      return {};
    }
    for (size_t i = 0; i < columns.size(); ++i) {
      const auto& [atom, coefficient] = linear.terms[i];
      if (coefficient != first.terms[i].coefficient || coefficient < 0 || atom->bounds.low < 0) return {};
      columns[i].push_back(atom);
    }
  }
  Expr sum = as_word(first.constant * kEveryByte);
  for (size_t i = 0; i < columns.size(); ++i) {
    sum = sum + make(Op::kPackBytes, columns[i]) * first.terms[i].coefficient;
  }
  return fits_word(sum) ? sum : Expr();
}

// Flips the bits of a word, where each byte has the same ones flipped.
Expr pack_flipped(const std::vector<Expr>& bytes) {
  std::vector<Expr> plain;
  for (const Expr& byte : bytes) {
    if (byte->op != Op::kXor || !as_integer(byte->args[1]) || !same(byte->args[1], bytes[0]->args[1])) return {};
    plain.push_back(byte->args[0]);
  }
  return make(Op::kPackBytes, plain) ^ as_word((bytes[0]->args[1]->integer & 0xFF) * kEveryByte);
}

Expr simplify_with_constant(const Node& node, const Expr& a, int64_t b) {
  if (b == 0 && node.op == Op::kAnd) return 0;
  const bool ones = b > 0 && std::has_single_bit(static_cast<uint64_t>(b) + 1);
  const bool keeps_all = node.op == Op::kAnd ? b == -1 || (ones && a->bounds.low >= 0 && a->bounds.high <= b) : b == 0;
  if (keeps_all && fits_word(a)) return a;
  if (a->op == node.op && as_integer(a->args[1])) {
    const int64_t inner = a->args[1]->integer;
    if (node.op == Op::kAnd) return a->args[0] & as_word(inner & b);
    if (node.op == Op::kShiftRight && inner >= 0 && b >= 0 && inner + b < 32) return a->args[0] >> (inner + b);
  }
  return {};
}

}  // namespace

Expr simplify_bits(const Node& node) {
  const Expr& a = node.args[0];
  switch (node.op) {
    case Op::kAnd:
    case Op::kOr:
    case Op::kXor:
      if (a->op == Op::kConstant) return make(node.op, {node.args[1], a});
      [[fallthrough]];
    case Op::kShiftLeft:
    case Op::kShiftRight:
      return as_integer(node.args[1]) ? simplify_with_constant(node, a, node.args[1]->integer) : Expr();
    case Op::kBitcast: return a->op == Op::kBitcast && fits_word(a->args[0]) ? a->args[0] : Expr();
    case Op::kPackBytes: {
      Expr packed = pack_fields(node.args);
      if (!packed) packed = pack_flipped(node.args);
      return packed ? packed : pack_sums(node.args);
    }
    default: return {};
  }
}

}  // namespace treadle::ir
