#include "ir/print.h"
#include "lang/inside.h"
#include "ops/functions.h"

namespace treadle::lang {
namespace {

using ir::Type;

ir::Expr number(const Expr& expr) {
  const ir::Expr value = Inside::of(expr);
  return value->type == Type::kBool ? select(value, 1, 0) : value;
}

ir::Expr real(const Expr& expr) { return converted(Inside::of(expr), Type::kF32); }

std::pair<ir::Expr, ir::Expr> numbers(const Expr& a, const Expr& b) {
  const bool are_whole = number(a)->type == Type::kI32 && number(b)->type == Type::kI32;
  return are_whole ? std::pair(number(a), number(b)) : std::pair(real(a), real(b));
}

template <typename Operation>
Expr arithmetic(const Expr& a, const Expr& b, Operation operation) {
  const auto [left, right] = numbers(a, b);
  return Inside::expr(operation(left, right));
}

template <typename Operation>
Expr bitwise(const char* sign, const Expr& a, const Expr& b, Operation operation) {
  const ir::Expr left = Inside::of(a);
  const ir::Expr right = Inside::of(b);
  if (left->type == Type::kF32 || left->type != right->type)
    fail(a.text(), ' ', sign, ' ', b.text(), ": both sides must be integers, or both bools");
  return Inside::expr(operation(left, right));
}

void check_divisor(const Expr& a, const Expr& b) {
  const ir::Expr divisor = numbers(a, b).second;
  if (divisor->type == Type::kI32 && divisor->bounds.low < 1)
    fail("the divisor ", b.text(), " may be below 1; take its maximum with 1");
}

}  // namespace

Expr Inside::expr(const ir::Expr& expr) {
  // The handle keeps the expression, and so its node.
  const auto owner = std::make_shared<const ir::Expr>(expr);
  return Expr(std::shared_ptr<const void>(owner, &**owner));
}

std::vector<ir::Expr> inside_of(std::span<const Expr> exprs) {
  std::vector<ir::Expr> all;
  for (const Expr& expr : exprs) all.push_back(Inside::of(expr));
  return all;
}

std::vector<Expr> handles_of(std::span<const ir::Expr> exprs) {
  std::vector<Expr> all;
  for (const ir::Expr& expr : exprs) all.push_back(Inside::expr(expr));
  return all;
}

ir::Expr converted(const ir::Expr& value, Type type) {
  if (value->type == Type::kBool) return converted(select(value, 1, 0), type);
  if (value->type == widened(type)) return value;
  return value->type == Type::kI32 ? to_float(value) : to_int(value);
}

Expr::Expr(double value) : Expr(Inside::expr(static_cast<float>(value))) {}

Expr Expr::of_integer(int64_t value) {
  if (value < INT32_MIN || value > INT32_MAX) fail(value, " does not fit in 32 bits");
  return Inside::expr(value);
}

std::optional<int64_t> Expr::constant() const { return as_integer(Inside::of(*this)); }
std::string Expr::text() const { return to_string(Inside::of(*this)); }

Expr operator+(const Expr& a, const Expr& b) { return arithmetic(a, b, std::plus()); }
Expr operator-(const Expr& a, const Expr& b) { return arithmetic(a, b, std::minus()); }
Expr operator-(const Expr& a) { return Inside::expr(-number(a)); }
Expr operator*(const Expr& a, const Expr& b) { return arithmetic(a, b, std::multiplies()); }
Expr operator<(const Expr& a, const Expr& b) { return arithmetic(a, b, std::less()); }
Expr operator<=(const Expr& a, const Expr& b) { return arithmetic(a, b, std::less_equal()); }
Expr equal(const Expr& a, const Expr& b) { return arithmetic(a, b, ir::equal); }
Expr minimum(const Expr& a, const Expr& b) { return arithmetic(a, b, ir::min); }
Expr maximum(const Expr& a, const Expr& b) { return arithmetic(a, b, ir::max); }

Expr operator/(const Expr& a, const Expr& b) {
  check_divisor(a, b);
  return arithmetic(a, b, std::divides());
}

Expr operator%(const Expr& a, const Expr& b) {
  check_divisor(a, b);
  return bitwise("%", Inside::expr(number(a)), Inside::expr(number(b)), std::modulus());
}

Expr operator&(const Expr& a, const Expr& b) { return bitwise("&", a, b, std::bit_and()); }
Expr operator|(const Expr& a, const Expr& b) { return bitwise("|", a, b, std::bit_or()); }
Expr operator^(const Expr& a, const Expr& b) { return bitwise("^", a, b, std::bit_xor()); }
Expr operator~(const Expr& a) {
  return Inside::of(a)->type == Type::kBool ? Inside::expr(negate(Inside::of(a))) : a ^ -1;
}
Expr operator<<(const Expr& a, const Expr& b) { return bitwise("<<", Inside::expr(number(a)), b, ir::operator<<); }
Expr operator>>(const Expr& a, const Expr& b) { return bitwise(">>", Inside::expr(number(a)), b, ir::operator>>); }

Expr where(const Expr& condition, const Expr& then, const Expr& otherwise) {
  if (Inside::of(condition)->type != Type::kBool) fail("where: the condition ", condition.text(), " is no bool");
  return arithmetic(then, otherwise, [&](auto& a, auto& b) { return select(Inside::of(condition), a, b); });
}

Expr to_float(const Expr& a) { return Inside::expr(real(a)); }
Expr to_int(const Expr& a) { return Inside::expr(converted(Inside::of(a), Type::kI32)); }
Expr abs(const Expr& a) { return number(a)->type == Type::kI32 ? maximum(a, -a) : Inside::expr(ir::abs(real(a))); }
Expr round(const Expr& a) { return Inside::expr(ir::round(real(a))); }
Expr sqrt(const Expr& a) { return Inside::expr(ir::sqrt(real(a))); }
Expr exp(const Expr& a) { return Inside::expr(ir::exp(real(a))); }
Expr log(const Expr& a) { return Inside::expr(ops::log(real(a))); }
Expr sin(const Expr& a) { return Inside::expr(ir::sin(real(a))); }
Expr cos(const Expr& a) { return Inside::expr(ir::cos(real(a))); }
Expr tanh(const Expr& a) { return Inside::expr(ops::tanh(real(a))); }
Expr erf(const Expr& a) { return Inside::expr(ops::erf(real(a))); }

}  // namespace treadle::lang
