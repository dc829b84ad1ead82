#include "ir/linear.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/rewrite.h"
#include "ir/simplify.h"
#include "support/arithmetic.h"

namespace treadle::ir {
namespace {

void collect(const Expr& expr, int64_t scale, Linear& into) {
  if (expr->op == Op::kConstant) {
    into.constant += scale * expr->integer;
  } else if (expr->op == Op::kAdd) {
    for (const Expr& arg : expr->args) collect(arg, scale, into);
  } else if (expr->op == Op::kMul && expr->args[1]->op == Op::kConstant) {
    collect(expr->args[0], scale * expr->args[1]->integer, into);
  } else {
    const auto found = std::ranges::find_if(into.terms, [&](const auto& term) { return same(term.atom, expr); });
    if (found == into.terms.end()) {
      into.terms.push_back({expr, scale});
    } else {
      found->coefficient += scale;
    }
  }
}

std::optional<int64_t> constant_operand(const Expr& expr, Op op) {
  return expr->op == op ? as_integer(expr->args[1]) : std::nullopt;
}

// Finds x % n beside (x / n) * n or (x / n % m) * n, and joins them to x or x % (n * m).
bool join_digits(Linear& linear) {
  for (auto& low : linear.terms) {
    const auto n = constant_operand(low.atom, Op::kMod);
    if (!n || low.coefficient == 0) continue;
    for (auto& high : linear.terms) {
      if (high.coefficient != low.coefficient * *n) continue;
      const Expr x = low.atom->args[0];
      const Expr quotient = divide(x, *n);
      const auto m = constant_operand(high.atom, Op::kMod);
      const bool whole = same(high.atom, quotient);
      if (!whole && !(m && same(high.atom, remainder(quotient, *m)))) continue;
      const int64_t scale = std::exchange(low.coefficient, 0);
      high.coefficient = 0;
      collect(whole ? x : remainder(x, *n * *m), scale, linear);
      return true;
    }
  }
  return false;
}

// a = multiples * n + rest
struct Parts {
  Expr multiples;
  Expr rest;
};

Parts split_multiples(const Linear& a, int64_t n) {
  Linear multiples{.constant = floor_div(a.constant, n)};
  Linear rest{.constant = floor_mod(a.constant, n)};
  for (const auto& term : a.terms) {
    if (term.coefficient % n == 0) {
      multiples.terms.push_back({term.atom, term.coefficient / n});
    } else {
      rest.terms.push_back(term);
    }
  }
  return {to_expr(std::move(multiples)), to_expr(std::move(rest))};
}

// The quotient, if bounds leave only one.
std::optional<int64_t> sole_quotient(const Expr& a, int64_t n) {
  const int64_t quotient = floor_div(a->bounds.low, n);
  if (quotient != floor_div(a->bounds.high, n)) return {};
  return quotient;
}

// A factor f of n for which a = multiples * f + rest with 0 <= rest < f, so that `rest` cannot carry.
std::optional<std::pair<int64_t, Parts>> split_below(const Expr& a, int64_t n) {
  const Linear linear = linear_form(a);
  for (const auto& term : linear.terms) {
    const int64_t factor = std::gcd(term.coefficient, n);
    if (factor == 1 || factor == n) continue;
    Parts parts = split_multiples(linear, factor);
    if (const auto carry = sole_quotient(parts.rest, factor)) {
      return std::pair(factor, Parts{parts.multiples + *carry, parts.rest - *carry * factor});
    }
  }
  return {};
}

}  // namespace

Linear linear_form(const Expr& expr) {
  Linear linear;
  collect(expr, 1, linear);
  std::erase_if(linear.terms, [](const auto& term) { return term.coefficient == 0; });
  return linear;
}

Expr to_expr(Linear linear) {
  while (join_digits(linear)) {
  }
  std::erase_if(linear.terms, [](const auto& term) { return term.coefficient == 0; });
  // Large strides first: they belong to outer loops, so their partial sums can be hoisted and shared.
  std::ranges::sort(linear.terms, [](const auto& a, const auto& b) {
    const int64_t left = std::abs(a.coefficient);
    const int64_t right = std::abs(b.coefficient);
    return left != right ? left > right : a.atom->id < b.atom->id;
  });
  Expr sum;
  const auto add = [&](const Expr& part) { sum = sum ? seal(Op::kAdd, Type::kI32, {sum, part}) : part; };
  for (const auto& [atom, coefficient] : linear.terms) {
    add(coefficient == 1 ? atom : seal(Op::kMul, Type::kI32, {atom, coefficient}));
  }
  if (!sum || linear.constant != 0) add(linear.constant);
  return sum;
}

int64_t known_divisor(const Expr& expr) {
  const Linear linear = linear_form(expr);
  int64_t divisor = std::abs(linear.constant);
  for (const auto& [atom, coefficient] : linear.terms) {
    int64_t inner = 1;
    if (atom->op == Op::kMin || atom->op == Op::kMax || atom->op == Op::kMod) {
      inner = std::gcd(known_divisor(atom->args[0]), known_divisor(atom->args[1]));
    }
    divisor = std::gcd(divisor, coefficient * inner);
  }
  return divisor;
}

std::optional<int64_t> stride_in(const Expr& expr, const std::string& variable) {
  int64_t stride = 0;
  for (const auto& [atom, coefficient] : linear_form(expr).terms) {
    if (atom->op == Op::kVariable && atom->name == variable) {
      stride += coefficient;
    } else if (uses(atom, variable)) {
      return {};
    }
  }
  return stride;
}

Expr divide(const Expr& a, int64_t divisor) {
  if (divisor == 1) return a;
  const auto [multiples, rest] = split_multiples(linear_form(a), divisor);
  if (const auto quotient = sole_quotient(rest, divisor)) return multiples + *quotient;
  if (const auto inner = constant_operand(rest, Op::kDiv)) return multiples + divide(rest->args[0], *inner * divisor);
  if (const auto modulus = constant_operand(rest, Op::kMod); modulus && *modulus % divisor == 0) {
    return multiples + remainder(divide(rest->args[0], divisor), *modulus / divisor);
  }
  if (const auto below = split_below(rest, divisor)) {
    return multiples + divide(below->second.multiples, divisor / below->first);
  }
  return multiples + seal(Op::kDiv, Type::kI32, {rest, divisor});
}

Expr remainder(const Expr& a, int64_t divisor) {
  Linear linear;
  linear.constant = linear_form(a).constant;
  bool unwrapped = false;
  for (const auto& [atom, coefficient] : linear_form(a).terms) {
    // An inner remainder changes nothing if it only takes away multiples of the divisor.
    const auto modulus = constant_operand(atom, Op::kMod);
    const bool redundant = modulus && coefficient % divisor != 0 && (*modulus * coefficient) % divisor == 0;
    collect(redundant ? atom->args[0] : atom, coefficient, linear);
    unwrapped |= redundant;
  }
  const Expr rest = split_multiples(linear_form(a), divisor).rest;
  if (const auto quotient = sole_quotient(rest, divisor)) return rest - *quotient * divisor;
  if (const auto below = split_below(rest, divisor)) {
    const auto& [factor, parts] = *below;
    return remainder(parts.multiples, divisor / factor) * factor + parts.rest;
  }
  if (unwrapped) return remainder(to_expr(std::move(linear)), divisor);
  return seal(Op::kMod, Type::kI32, {rest, divisor});
}

}  // namespace treadle::ir
