#include "runtime/measure/values.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "support/float16.h"
#include "support/text.h"

namespace treadle::measure {
namespace {

// Another order also rounds a few operands the other way, to f16 or to 8 bits.
constexpr double kOverallTolerance = 5e-3;
// Of the largest value. It catches a few wrong elements among millions.
constexpr double kElementTolerance = 2e-2;

template <typename Stored>
Stored element(std::string_view bytes, size_t index) {
  Stored value;
  std::memcpy(&value, bytes.data() + index * sizeof value, sizeof value);
  return value;
}

template <typename Stored, typename Widen>
std::string compare_floats(std::string_view actual, std::string_view expected, const Widen& widen) {
  double squared_error = 0;
  double squared_length = 0;
  double worst = 0;
  double largest = 0;
  for (size_t i = 0; i < expected.size() / sizeof(Stored); ++i) {
    const double wanted = widen(element<Stored>(expected, i));
    if (!std::isfinite(wanted)) continue;
    const double error = std::abs(widen(element<Stored>(actual, i)) - wanted);
    if (!std::isfinite(error)) return cat("element ", i, " is not a number, or was not written");
    squared_error += error * error;
    squared_length += wanted * wanted;
    worst = std::max(worst, error);
    largest = std::max(largest, std::abs(wanted));
  }
  if (squared_error > squared_length * kOverallTolerance * kOverallTolerance) {
    return cat("the relative error is ", std::sqrt(squared_error / squared_length));
  }
  return worst > largest * kElementTolerance ? cat("an element is off by ", worst) : "";
}

}  // namespace

std::string random_values(std::string_view type, std::string_view seed) {
  constexpr int kPeriod = 65521;
  std::seed_seq sequence(seed.begin(), seed.end());
  std::mt19937 random(sequence);
  std::string bytes;
  const auto append = [&](auto value) { bytes.append(reinterpret_cast<const char*>(&value), sizeof value); };
  for (int i = 0; i < kPeriod; ++i) {
    const float value = static_cast<float>(random()) * 0x1p-31F - 1;
    if (type == "f32") {
      append(value * 2);
    } else if (type == "f16" || type == "bf16") {
      append(type == "f16" ? float_to_f16(value * 2) : float_to_bf16(value * 2));
    } else {
      // Unsigned bytes may be 8-bit floats, so they avoid the codes of NaN.
      append(static_cast<int8_t>(type == "u8" ? (static_cast<int>(value * 127) | 1) & 0xBF
                                              : static_cast<int>(value * 127)));
    }
  }
  return bytes;
}

bool holds_numbers(std::string_view type, std::string_view bytes) {
  if (type != "f32" && type != "f16" && type != "bf16") return true;
  return !find_difference(type, std::string(bytes.size(), kPoison), bytes).empty();
}

std::string find_difference(std::string_view type, std::string_view actual, std::string_view expected) {
  if (actual == expected) return "";
  if (type == "f32") return compare_floats<float>(actual, expected, [](float value) { return value; });
  if (type == "f16") return compare_floats<uint16_t>(actual, expected, f16_to_float);
  if (type == "bf16") return compare_floats<uint16_t>(actual, expected, bf16_to_float);
  if (type != "i8" && type != "u8") return "the integers differ";
  // These are rounded floats.
  const auto near = [](int8_t a, int8_t b) { return std::abs(a - b) <= 1; };
  return std::ranges::equal(actual, expected, near) ? "" : "a byte is off by more than 1";
}

}  // namespace treadle::measure
