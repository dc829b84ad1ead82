#include "ir/linear.h"
#include "lower/passes.h"

namespace treadle::lower {
namespace {

using ir::Expr;
using ir::Op;

constexpr int64_t kLowHalf = 0xFFFF;
constexpr int64_t kHighHalf = -0x10000;
constexpr int64_t kBothHalves = 0x10001;
// The f16s from here to twice this are the whole numbers, in the order of their bits.
constexpr int64_t kWholeNumbers = 1024;

Expr halves(const Expr& low, const Expr& high) { return make(Op::kFloatsToHalves, {low, high}); }

// (word >> shift) & mask
struct Field {
  Expr word;
  int64_t shift = 0;
  int64_t mask = 0;
};

Field field_of(const Expr& value) {
  const bool masked = value->op == Op::kAnd && as_integer(value->args[1]);
  Field field{masked ? value->args[0] : value, 0, masked ? value->args[1]->integer : -1};
  if (field.word->op == Op::kShiftRight && as_integer(field.word->args[1])) {
    field = {field.word->args[0], field.word->args[1]->integer, field.mask};
  }
  field.mask &= int64_t{UINT32_MAX} >> field.shift;
  return field;
}

// Two small natural numbers as the halves of a word. Fields that lie 16 bits apart take one mask.
Expr side_by_side(const Expr& low, const Expr& high) {
  if (low->op == Op::kXor && high->op == Op::kXor && as_integer(low->args[1]) && same(low->args[1], high->args[1]))
    return side_by_side(low->args[0], high->args[0]) ^ (low->args[1] * kBothHalves);
  const Field a = field_of(low);
  const Field b = field_of(high);
  if (same(a.word, b.word) && b.shift == a.shift + 16 && a.mask == b.mask)
    return (a.word >> a.shift) & (a.mask * kBothHalves);
  return low | high << 16;
}

// Two integers as f16s, without a conversion; null if their forms differ or they are too large.
// An instruction takes one constant, so with the other in a register, by way of `zero`, one masks and marks the bits.
Expr whole_halves(const Expr& low, const Expr& high, const Expr& zero) {
  // What both subtract, such as a zero point, is added afterwards.
  ir::Linear a = linear_form(low);

  std::erase_if(a.terms, [](const ir::Linear::Term& term) { return term.coefficient < 0; });
  a.constant = 0;
  const Expr offset = low - to_expr(a);
  const ir::Linear b = linear_form(high - offset);
  if (b.constant != 0 || a.terms.size() != b.terms.size() || offset->bounds.high > 0 ||
      offset->bounds.low < -kWholeNumbers ||
      std::max(to_expr(a)->bounds.high, to_expr(b)->bounds.high) >= kWholeNumbers) {
    return {};
  }
  Expr bits = 0;
  for (size_t i = 0; i < a.terms.size(); ++i) {
    const int64_t coefficient = a.terms[i].coefficient;
    if (coefficient != b.terms[i].coefficient || coefficient < 0 || a.terms[i].atom->bounds.low < 0 ||
        b.terms[i].atom->bounds.low < 0)
      return {};
    bits = bits + side_by_side(a.terms[i].atom, b.terms[i].atom) * coefficient;
  }
  const auto twice = [](const Expr& number) { return halves(to_float(number), to_float(number)); };
  // The upper four bits of a byte can stay where they are, and count 16 times.
  const Field field = field_of(bits);
  const int factor = field.shift % 8 == 4 && field.mask == 15 * kBothHalves ? 16 : 1;
  if (factor != 1) bits = (field.word >> (field.shift - 4)) & (field.mask * factor);
  return make(Op::kHalvesFma, {bits | (twice(kWholeNumbers) | zero), twice(1.0F / static_cast<float>(factor)),
                               twice(offset - kWholeNumbers / factor)});
}

bool is_masked(const Expr& value) { return value->op == Op::kSelect && same(value->args[2], 0.0F); }

// With no `zero`, it uses no arithmetic.
Expr paired(const Expr& low, const Expr& high, const Expr& zero = {}) {
  if (is_masked(low) && is_masked(high)) {
    const Expr word = paired(low->args[1], high->args[1], zero);
    if (same(low->args[0], high->args[0])) return select(low->args[0], word, 0);
    return word & (select(low->args[0], kLowHalf, 0) | select(high->args[0], kHighHalf, 0));
  }
  if (low->op == Op::kHalfToFloat && high->op == Op::kHalfToFloat) {
    const Expr& a = low->args[0];
    const Expr& b = high->args[0];
    if (same(a, b) && low->integer == 0 && high->integer == 1) return a;
    return (low->integer == 0 ? a & kLowHalf : a >> 16) | (high->integer == 0 ? b << 16 : b & kHighHalf);
  }
  if (zero && low->op == Op::kToFloat && high->op == Op::kToFloat) {
    if (Expr codes = whole_halves(low->args[0], high->args[0], zero)) return codes;
  }
  const auto is_scaled_integer = [](const Expr& value) {
    return value->op == Op::kMul && value->args[0]->op == Op::kToFloat;
  };
  const bool has_offset = low->op == high->op && (low->op == Op::kAdd || low->op == Op::kSub);
  const Expr& a = has_offset ? low->args[0] : low;
  const Expr& b = has_offset ? high->args[0] : high;
  if (zero && is_scaled_integer(a) && is_scaled_integer(b)) {
    if (const Expr codes = whole_halves(a->args[0]->args[0], b->args[0]->args[0], zero)) {
      const auto offset = [&](const Expr& value) {
        return !has_offset ? -0.0F : value->op == Op::kSub ? -value->args[1] : value->args[1];
      };
      return make(Op::kHalvesFma, {codes, paired(a->args[1], b->args[1]), paired(offset(low), offset(high))});
    }
  }
  return halves(low, high);
}

}  // namespace

void pair_halves(ir::Kernel& kernel, const target::Target& target) {
  // Rounding a scale by itself is a second rounding, which only the operands of matrix instructions allow.
  const bool has_arithmetic = target.has("float16") && !kernel.instructions.empty();
  const Expr zero = has_arithmetic ? hidden_zero(kernel, target) : Expr();
  rewrite_kernel(kernel, [&](const Expr& node) {
    return node->op == Op::kFloatsToHalves ? paired(node->args[0], node->args[1], zero) : node;
  });
}

}  // namespace treadle::lower
