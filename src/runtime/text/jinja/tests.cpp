// What may follow `is`.
#include "runtime/text/jinja/access.h"
#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/compare.h"
#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/print.h"
#include "runtime/text/jinja/strings.h"

namespace treadle::jinja {
namespace {

using Kind = Value::Kind;

template <Kind kKind>
Value is_kind(const Value& self, const Call& /*call*/) {
  return self.kind() == kKind;
}

template <bool kWanted>
Value is_boolean(const Value& self, const Call& /*call*/) {
  return self.kind() == Kind::kBool && self.truthy() == kWanted;
}

template <Operator kOperator>
Value compares(const Value& self, const Call& call) {
  return apply_operator(kOperator, self, call.required(0, "other"), call.budget);
}

template <Case kCase>
Value is_in_case(const Value& self, const Call& call) {
  return is_all_in_case(to_text(self, call.budget).view(), kCase, call.budget);
}

bool leaves_remainder(const Value& value, const Value& divisor, int remainder, Budget& budget) {
  return equal(apply_operator(Operator::kModulo, value, divisor, budget), remainder, budget);
}

template <int kRemainder>
Value has_parity(const Value& self, const Call& call) {
  return leaves_remainder(self, 2, kRemainder, call.budget);
}

Value is_divisible(const Value& self, const Call& call) {
  return leaves_remainder(self, call.required(0, "num"), 0, call.budget);
}

// Jinja means anything with a length and items, so strings, dicts and undefined pass.
Value is_sequence(const Value& self, const Call& /*call*/) {
  if (self.is_sequence()) return self.is_sequence(Sequence::kList) || self.is_sequence(Sequence::kTuple);
  return is_iterable(self);
}

Value is_callable(const Value& self, const Call& /*call*/) {
  return self.is_undefined() || (self.is_object() && self.object().callable());
}

Value is_same(const Value& self, const Call& call) {
  const Value& other = call.required(0, "other");
  if (self.kind() != other.kind() || self.is_undefined()) return false;
  if (self.is_dict()) return self.entries().data() == other.entries().data();
  if (self.is_sequence()) return self.items().data() == other.items().data();
  return equal(self, other, call.budget);
}

template <Builtin (*kFind)(std::string_view)>
Value names_builtin(const Value& self, const Call& /*call*/) {
  return self.is_text() && kFind(self.text().view()) != nullptr;
}

}  // namespace

Builtin find_test(std::string_view name) {
  static const BuiltinTable kTests = {
      {"defined", [](const Value& self, const Call&) -> Value { return !self.is_undefined(); }},
      {"undefined", is_kind<Kind::kUndefined>},
      {"none", is_kind<Kind::kNone>},
      {"boolean", is_kind<Kind::kBool>},
      {"integer", is_kind<Kind::kInt>},
      {"float", is_kind<Kind::kFloat>},
      {"string", is_kind<Kind::kText>},
      {"mapping", is_kind<Kind::kDict>},
      {"number", [](const Value& self, const Call&) -> Value { return self.is_number(); }},
      {"iterable", [](const Value& self, const Call&) -> Value { return is_iterable(self); }},
      {"escaped", [](const Value& self, const Call&) -> Value { return self.is_markup(); }},
      {"sequence", is_sequence},
      {"callable", is_callable},
      {"true", is_boolean<true>},
      {"false", is_boolean<false>},
      {"even", has_parity<0>},
      {"odd", has_parity<1>},
      {"divisibleby", is_divisible},
      {"lower", is_in_case<Case::kLower>},
      {"upper", is_in_case<Case::kUpper>},
      {"sameas", is_same},
      {"filter", names_builtin<find_filter>},
      {"test", names_builtin<find_test>},
      {"in", compares<Operator::kIn>},
      {"==", compares<Operator::kEqual>},
      {"eq", compares<Operator::kEqual>},
      {"equalto", compares<Operator::kEqual>},
      {"!=", compares<Operator::kNotEqual>},
      {"ne", compares<Operator::kNotEqual>},
      {"<", compares<Operator::kLess>},
      {"lt", compares<Operator::kLess>},
      {"lessthan", compares<Operator::kLess>},
      {"<=", compares<Operator::kLessOrEqual>},
      {"le", compares<Operator::kLessOrEqual>},
      {">", compares<Operator::kGreater>},
      {"gt", compares<Operator::kGreater>},
      {"greaterthan", compares<Operator::kGreater>},
      {">=", compares<Operator::kGreaterOrEqual>},
      {"ge", compares<Operator::kGreaterOrEqual>},
  };
  return kTests.find(name);
}

}  // namespace treadle::jinja
