#pragma once

#include "runtime/text/jinja/value.h"

namespace treadle::jinja {

enum class Operator : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
};

std::string_view spelling(Operator op);

// As in Python, except that an integer past 64 bits is an error.
Value apply_operator(Operator op, const Value& a, const Value& b, Budget& budget);
Value negate(const Value& value);

}  // namespace treadle::jinja
