// The interpreter's values, which know which of their bits are unspecified.
#pragma once

#include <cstdint>
#include <span>

#include "ir/evaluate.h"

namespace treadle::ir::interpreter {

inline constexpr uint32_t kAllBits = UINT32_MAX;

struct Value {
  Scalar scalar;
  uint32_t poison = 0;  // a mask of bits
};

inline constexpr Value kPoison = {.poison = kAllBits};

// An element as memory holds it, in the low bits.
struct Stored {
  uint32_t bits = 0;
  uint32_t poison = 0;
};

Value widen(Stored element, Type stored);
// An i32 `source` gives its low bits, even to a float type.
Stored narrow(const Value& value, Type source, Type stored);

// As evaluate, where `poisons` has the mask of each operand and is not all zero.
Value evaluate_poisoned(const Node& node, std::span<const Scalar> args, std::span<const uint32_t> poisons);

Value reduce(Reducer reducer, Type type, const Value& a, const Value& b);

// Throws if `value` is poison. `role` names it in the message.
int64_t defined_integer(const Value& value, const char* role);

}  // namespace treadle::ir::interpreter
