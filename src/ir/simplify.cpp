// Rules for arithmetic and conditions. Those for floats never change a finite result.
#include "ir/simplify.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/linear.h"

namespace treadle::ir {
namespace {

bool is_real(const Expr& expr, float value) { return expr->op == Op::kConstant && expr->real == value; }

Expr sum_of(const Expr& a, const Expr& b, int64_t sign) {
  return to_expr(linear_form(seal(Op::kAdd, Type::kI32, {a, sign == 1 ? b : seal(Op::kMul, Type::kI32, {b, sign})})));
}

// Of a - b. Common terms cancel, but the operands' own bounds may still be tighter.
Bounds difference_bounds(const Expr& a, const Expr& b) {
  const Bounds joint = (a - b)->bounds;
  return {std::max(joint.low, a->bounds.low - b->bounds.high), std::min(joint.high, a->bounds.high - b->bounds.low)};
}

// Writes every integer comparison as `terms < constant`, so that equal conditions are equal expressions.
Expr integer_less(const Expr& a, const Expr& b) {
  const Bounds gap = difference_bounds(a, b);
  if (gap.high < 0) return boolean(true);
  if (gap.low >= 0) return boolean(false);
  const Expr difference = a - b;
  // Moving terms across is only sound while nothing wraps.
  if (difference->bounds.low < INT32_MIN || difference->bounds.high > INT32_MAX) return {};
  Linear left = linear_form(difference);
  const int64_t limit = -std::exchange(left.constant, 0);
  // 8x + y < 40 with 0 <= y < 8 is x < 5, which is the same for every y.
  for (const auto& term : left.terms) {
    const int64_t factor = std::gcd(term.coefficient, limit);
    if (factor == 1) continue;
    const Expr rest = remainder(to_expr(left), factor);
    const Expr quotient = divide(to_expr(left), factor);
    if (same(quotient * factor + rest, to_expr(left)) && rest->op != Op::kMod &&
        linear_form(quotient).terms.size() + linear_form(rest).terms.size() == left.terms.size()) {
      return quotient < limit / factor;
    }
  }
  const Expr terms = to_expr(std::move(left));
  if (terms->bounds.low < INT32_MIN || terms->bounds.high > INT32_MAX) return {};
  return seal(Op::kLess, Type::kBool, {terms, limit});
}

Expr simplify_integer(const Node& node) {
  const Expr& a = node.args[0];
  const Expr& b = node.args[1];
  const auto constant = as_integer(b);
  switch (node.op) {
    case Op::kAdd: return sum_of(a, b, 1);
    case Op::kSub: return sum_of(a, b, -1);
    case Op::kMul:
      if (constant) return to_expr(linear_form(seal(node)));
      return a->op == Op::kConstant ? b * a : Expr();
    case Op::kDiv: return constant ? divide(a, *constant) : Expr();
    case Op::kMod: return constant ? remainder(a, *constant) : Expr();
    case Op::kMin:
    case Op::kMax: {
      const Bounds gap = difference_bounds(a, b);
      if (gap.high <= 0) return node.op == Op::kMin ? a : b;
      if (gap.low >= 0) return node.op == Op::kMin ? b : a;
      return {};
    }
    case Op::kLess: return integer_less(a, b);
    case Op::kLessEqual: return integer_less(a, b + 1);
    case Op::kEqual: {
      const Bounds gap = difference_bounds(a, b);
      if (gap.low > 0 || gap.high < 0) return boolean(false);
      return gap.low == gap.high ? boolean(true) : Expr();
    }
    default: return simplify_bits(node);
  }
}

Expr simplify_real(const Node& node) {
  const Expr& a = node.args[0];
  const Expr& b = node.args[1];
  switch (node.op) {
    case Op::kAdd: return is_real(a, 0) ? b : is_real(b, 0) ? a : Expr();
    case Op::kSub: return is_real(b, 0) ? a : Expr();
    case Op::kMul: return is_real(a, 1) ? b : is_real(b, 1) ? a : Expr();
    case Op::kDiv: return is_real(b, 1) ? a : Expr();
    case Op::kMin:
    case Op::kMax: {
      const Expr identity = identity_of(node.op == Op::kMin ? Reducer::kMin : Reducer::kMax, Type::kF32);
      return same(a, identity) || same(a, b) ? b : same(b, identity) ? a : Expr();
    }
    default: return {};
  }
}

Expr simplify_logic(const Node& node) {
  const Expr& a = node.args[0];
  const Expr& b = node.args[1];
  if (node.op == Op::kAnd) return is_true(a) || is_false(b) || same(a, b) ? b : is_true(b) || is_false(a) ? a : Expr();
  if (node.op == Op::kOr) return is_false(a) || is_true(b) || same(a, b) ? b : is_false(b) || is_true(a) ? a : Expr();
  return {};
}

}  // namespace

Expr simplify(const Node& node) {
  const Expr& first = node.args[0];
  if (node.op == Op::kSelect) {
    if (first->op == Op::kConstant) return node.args[is_true(first) ? 1 : 2];
    return same(node.args[1], node.args[2]) ? node.args[1] : Expr();
  }
  if (node.op == Op::kNot) return first->op == Op::kNot ? first->args[0] : Expr();
  if (node.op == Op::kLaneReduce) return {};
  if (node.args.size() != 2) return simplify_bits(node);
  if (first->type == Type::kBool) return simplify_logic(node);
  return first->type == Type::kI32 ? simplify_integer(node) : simplify_real(node);
}

}  // namespace treadle::ir
