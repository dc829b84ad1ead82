// The numbers that a schema allows, read a character at a time.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>

namespace treadle::runtime {

// As a schema states them. A long double holds every double and every 64-bit integer.
struct NumberBounds {
  struct Limit {
    long double value = 0;
    bool exclusive = false;
  };
  std::optional<Limit> lower, upper;
  int64_t multiple = 0;  // 0 if any will do

  bool admits(long double value) const;
};

// A number has at most 19 digits before its point and 18 after. It has an exponent only if it has no bounds.
class NumberRule {
 public:
  using Fixed = __int128_t;  // in units of the last possible digit

  struct Prefix {
    enum class Part : uint8_t { kNothing, kZero, kWhole, kFraction, kExponentSign, kExponent };

    Fixed magnitude = 0;  // forgotten once it is safe, so that equal futures are equal states
    Part part = Part::kNothing;
    uint8_t digits = 0;  // of that part
    bool negative = false;
    bool safe = false;  // no digits that follow can leave the bounds

    auto operator<=>(const Prefix&) const = default;
  };

  NumberRule(const NumberBounds& bounds, bool integer);

  bool empty() const;
  // None unless an allowed number begins so.
  std::optional<Prefix> extend(Prefix prefix, char character) const;
  bool is_whole(const Prefix& prefix) const;

 private:
  // Whether it allows a number of that sign with a magnitude from `least` to `most`.
  bool allows(bool negative, Fixed least, Fixed most) const;
  std::optional<Prefix> add_digit(Prefix prefix, int digit) const;

  bool integer_;
  bool bounded_;
  Fixed lower_, upper_, step_;
};

}  // namespace treadle::runtime
