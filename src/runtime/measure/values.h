// Making up inputs, and judging outputs.
#pragma once

#include <string>
#include <string_view>

namespace treadle::measure {

// Outputs start as this byte, which makes every float a NaN.
inline constexpr char kPoison = '\xFF';

// A run of numbers to repeat, the same for the same seed. Its length is a prime, so that rows differ.
std::string random_values(std::string_view type, std::string_view seed);

// False if all are floats that are not finite, with which anything would agree.
bool holds_numbers(std::string_view type, std::string_view bytes);

// How `actual` departs from `expected` by more than sums in another order explain; empty if it does not.
// Floats that the reference left poisoned are not compared.
std::string find_difference(std::string_view type, std::string_view actual, std::string_view expected);

}  // namespace treadle::measure
