#include "runtime/text/json/number.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string_view>

namespace treadle::runtime {
namespace {

using Fixed = NumberRule::Fixed;
using Part = NumberRule::Prefix::Part;

constexpr int kWholeDigits = 19;
constexpr int kFractionDigits = 18;
constexpr int kExponentDigits = 2;

constexpr Fixed power_of_ten(int exponent) { return exponent == 0 ? 1 : 10 * power_of_ten(exponent - 1); }

constexpr Fixed kOne = power_of_ten(kFractionDigits);
constexpr Fixed kTooLarge = power_of_ten(kWholeDigits + kFractionDigits);

// The shortest decimal that reads as `value`, rounded up.
Fixed decimal_above(double value) {
  std::array<char, 400> buffer{};
  const char* end =
      std::to_chars(buffer.data(), buffer.data() + buffer.size(), std::abs(value), std::chars_format::fixed).ptr;
  const std::string_view text(buffer.data(), end);
  const size_t point = std::min(text.find('.'), text.size());
  Fixed magnitude = 0;
  for (size_t i = 0; i <= point + kFractionDigits; ++i) {
    if (i != point) magnitude = magnitude * 10 + (i < text.size() ? text[i] - '0' : 0);
  }
  return value < 0 ? -magnitude : magnitude + (text.size() > point + kFractionDigits + 1 ? 1 : 0);
}

// The least number that meets a lower limit. A reader rounds a fraction to a double, and it must still do so then.
Fixed least_within(long double limit, bool exclusive, bool integer) {
  if (std::abs(limit) >= 1e19L) return limit > 0 ? kTooLarge : 1 - kTooLarge;
  if (integer) return static_cast<Fixed>(exclusive ? std::floor(limit) + 1 : std::ceil(limit)) * kOne;
  const auto nearest = static_cast<double>(limit);
  return decimal_above(exclusive || nearest < limit ? std::nextafter(nearest, INFINITY) : nearest);
}

}  // namespace

bool NumberBounds::admits(long double value) const {
  if (lower && (lower->exclusive ? value <= lower->value : value < lower->value)) return false;
  if (upper && (upper->exclusive ? value >= upper->value : value > upper->value)) return false;
  return multiple == 0 || std::fmod(value, static_cast<long double>(multiple)) == 0;
}

NumberRule::NumberRule(const NumberBounds& bounds, bool integer)
    : integer_(integer || bounds.multiple != 0),
      bounded_(bounds.lower || bounds.upper || bounds.multiple != 0),
      lower_(bounds.lower ? least_within(bounds.lower->value, bounds.lower->exclusive, integer_) : 1 - kTooLarge),
      upper_(bounds.upper ? -least_within(-bounds.upper->value, bounds.upper->exclusive, integer_) : kTooLarge - 1),
      step_(integer_ ? kOne * std::max<int64_t>(bounds.multiple, 1) : 1) {}

bool NumberRule::allows(bool negative, Fixed least, Fixed most) const {
  least = std::max(least, negative ? std::max<Fixed>(-upper_, 1) : lower_);
  most = std::min(most, negative ? -lower_ : upper_);
  return least <= most && most / step_ * step_ >= least;
}

bool NumberRule::empty() const { return !allows(false, 0, kTooLarge - 1) && !allows(true, 0, kTooLarge - 1); }

std::optional<NumberRule::Prefix> NumberRule::add_digit(Prefix prefix, int digit) const {
  if (prefix.part == Part::kZero) return {};
  if (prefix.part == Part::kNothing) prefix.part = digit == 0 ? Part::kZero : Part::kWhole;
  if (prefix.part == Part::kExponentSign) prefix.part = Part::kExponent;
  const bool in_fraction = prefix.part == Part::kFraction;
  if (++prefix.digits > (in_fraction                      ? kFractionDigits
                         : prefix.part == Part::kExponent ? kExponentDigits
                                                          : kWholeDigits)) {
    return {};
  }
  if (prefix.safe || !bounded_) return prefix;

  const Fixed unit = in_fraction ? power_of_ten(kFractionDigits - prefix.digits) : kOne;
  prefix.magnitude = prefix.magnitude * (in_fraction ? 1 : 10) + digit * unit;
  // Each further digit before the point leads to another range.
  Fixed least = prefix.magnitude;
  Fixed end = least + unit;
  bool possible = allows(prefix.negative, least, end - 1);
  for (int digits = prefix.digits; prefix.part == Part::kWhole && digits < kWholeDigits; ++digits) {
    least *= 10;
    end *= 10;
    possible = possible || allows(prefix.negative, least, end - 1);
  }
  if (!possible) return {};
  const Fixed last = end - (integer_ ? kOne : 1);
  prefix.safe = step_ <= kOne && allows(prefix.negative, prefix.magnitude, prefix.magnitude) &&
                allows(prefix.negative, last, last);
  if (prefix.safe) prefix.magnitude = 0;
  return prefix;
}

std::optional<NumberRule::Prefix> NumberRule::extend(Prefix prefix, char character) const {
  if (character >= '0' && character <= '9') return add_digit(prefix, character - '0');
  const bool after_whole = prefix.part == Part::kZero || prefix.part == Part::kWhole;
  if (character == '-' && prefix.part == Part::kNothing) {
    if (prefix.negative || !allows(true, 0, kTooLarge - 1)) return {};
    prefix.negative = true;
  } else if (character == '.' && after_whole && !integer_) {
    if (bounded_ && !prefix.safe && !allows(prefix.negative, prefix.magnitude, prefix.magnitude + kOne - 1)) return {};
    prefix.part = Part::kFraction;
  } else if ((character == 'e' || character == 'E') && !integer_ && !bounded_ && prefix.digits > 0 &&
             (after_whole || prefix.part == Part::kFraction)) {
    prefix.part = Part::kExponentSign;
  } else if ((character == '+' || character == '-') && prefix.part == Part::kExponentSign) {
    prefix.part = Part::kExponent;
  } else {
    return {};
  }
  prefix.digits = 0;
  return prefix;
}

bool NumberRule::is_whole(const Prefix& prefix) const {
  return prefix.digits > 0 && (prefix.safe || !bounded_ || allows(prefix.negative, prefix.magnitude, prefix.magnitude));
}

}  // namespace treadle::runtime
