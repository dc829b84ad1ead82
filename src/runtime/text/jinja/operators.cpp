#include "runtime/text/jinja/operators.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/text/jinja/compare.h"
#include "runtime/text/jinja/format.h"
#include "runtime/text/jinja/print.h"
#include "runtime/text/jinja/strings.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace treadle::jinja {
namespace {

void refuse_overflow(bool overflowed) {
  if (overflowed) fail("an integer passed the limit of 64 bits");
}

int64_t integer_power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) refuse_overflow(__builtin_mul_overflow(result, base, &result));
    if (exponent > 1) refuse_overflow(__builtin_mul_overflow(base, base, &base));
  }
  return result;
}

int64_t integer_arithmetic(Operator op, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (op) {
    case Operator::kAdd: refuse_overflow(__builtin_add_overflow(a, b, &result)); return result;
    case Operator::kSubtract: refuse_overflow(__builtin_sub_overflow(a, b, &result)); return result;
    case Operator::kMultiply: refuse_overflow(__builtin_mul_overflow(a, b, &result)); return result;
    // The least integer divided by -1 traps.
    case Operator::kFloorDivide: return b == -1 ? integer_arithmetic(Operator::kSubtract, 0, a) : floor_div(a, b);
    case Operator::kModulo: return b == -1 ? 0 : floor_mod(a % b, b);
    default: return integer_power(a, b);
  }
}

double float_modulo(double a, double b) {
  const double remainder = std::fmod(a, b);
  if (remainder == 0) return std::copysign(0.0, b);
  return (remainder < 0) == (b < 0) ? remainder : remainder + b;
}

double float_arithmetic(Operator op, double a, double b) {
  switch (op) {
    case Operator::kAdd: return a + b;
    case Operator::kSubtract: return a - b;
    case Operator::kMultiply: return a * b;
    case Operator::kDivide: return a / b;
    case Operator::kFloorDivide: return std::round((a - float_modulo(a, b)) / b);
    case Operator::kModulo: return float_modulo(a, b);
    default: return std::pow(a, b);
  }
}

Value number_arithmetic(Operator op, const Value& a, const Value& b) {
  const bool divides = op == Operator::kDivide || op == Operator::kFloorDivide || op == Operator::kModulo;
  const bool inverts = op == Operator::kPower && b.number() < 0;
  if ((divides && !b.truthy()) || (inverts && !a.truthy())) fail("division by zero");
  if (a.is_integer() && b.is_integer() && op != Operator::kDivide && !inverts) {
    return integer_arithmetic(op, a.integer(), b.integer());
  }
  return float_arithmetic(op, a.number(), b.number());
}

Text concatenate(Text a, const Text& b) {
  if (a.empty()) return b;
  a.append(b);
  return a;
}

Value concatenate_sequences(const Value& a, const Value& b) {
  check_item_count(a.items().size() + b.items().size());
  Items items;
  items.reserve(a.items().size() + b.items().size());
  for (const Value& item : a.items()) items.push_back(item);
  for (const Value& item : b.items()) items.push_back(item);
  return Value::sequence(std::move(items), a.sequence_type());
}

Value repeat(const Value& value, int64_t count) {
  if (value.is_text()) {
    Text text;
    text.append_copies(value.text(), count);
    return text;
  }
  const auto source = value.items();
  const size_t total = source.size() * std::clamp<int64_t>(count, 0, kMaxItems + 1);
  check_item_count(total);
  Items items(total);
  for (size_t i = 0; i < total; ++i) items[i] = source[i % source.size()];
  return Value::sequence(std::move(items), value.sequence_type());
}

Value arithmetic(Operator op, const Value& a, const Value& b, Budget& budget) {
  if (a.is_number() && b.is_number()) return number_arithmetic(op, a, b);
  if (op == Operator::kAdd && a.is_text() && b.is_text()) {
    if (!a.is_markup() && !b.is_markup()) return concatenate(a.text(), b.text());
    return Value::markup(concatenate(escape_html(a, budget).text(), escape_html(b, budget).text()));
  }
  if (op == Operator::kAdd && a.is_sequence() && b.is_sequence(a.sequence_type())) return concatenate_sequences(a, b);
  if (op == Operator::kMultiply && (a.is_text() || a.is_sequence()) && b.is_integer()) return repeat(a, b.integer());
  if (op == Operator::kMultiply && (b.is_text() || b.is_sequence()) && a.is_integer()) return repeat(b, a.integer());
  if (op == Operator::kModulo && a.is_text()) return format_percent(a.text(), b, budget);
  a.require_defined();
  b.require_defined();
  fail("cannot compute ", a.type_name(), ' ', spelling(op), ' ', b.type_name());
}

}  // namespace

std::string_view spelling(Operator op) {
  static constexpr std::array kSpellings = {"+",  "-",  "*", "/",  "//", "%",  "**", "~",
                                            "==", "!=", "<", "<=", ">",  ">=", "in", "not in"};
  return kSpellings[static_cast<size_t>(op)];
}

Value apply_operator(Operator op, const Value& a, const Value& b, Budget& budget) {
  switch (op) {
    case Operator::kConcatenate: return concatenate(to_text(a, budget), to_text(b, budget));
    case Operator::kEqual: return equal(a, b, budget);
    case Operator::kNotEqual: return !equal(a, b, budget);
    case Operator::kLess: return std::is_lt(order(a, b, budget));
    case Operator::kLessOrEqual: return std::is_lteq(order(a, b, budget));
    case Operator::kGreater: return std::is_gt(order(a, b, budget));
    case Operator::kGreaterOrEqual: return std::is_gteq(order(a, b, budget));
    case Operator::kIn: return contains(b, a, budget);
    case Operator::kNotIn: return !contains(b, a, budget);
    default: return arithmetic(op, a, b, budget);
  }
}

Value negate(const Value& value) {
  if (value.is_integer()) return integer_arithmetic(Operator::kSubtract, 0, value.integer());
  return -value.number();
}

}  // namespace treadle::jinja
