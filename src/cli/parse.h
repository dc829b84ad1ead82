// Reading values that a user typed. Errors give the cause; the caller adds the flag and the value.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <concepts>
#include <limits>
#include <string_view>
#include <vector>

#include "support/error.h"

namespace treadle::cli {

inline std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// Trims each part, and leaves out the empty ones.
inline std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find(separator, begin), text.size());
    if (const auto part = trim(text.substr(begin, end - begin)); !part.empty()) parts.push_back(part);
  }
  return parts;
}

template <typename Number>
bool read_number(std::string_view text, Number& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

template <std::integral Integer>
Integer parse_integer(std::string_view text, Integer least, Integer most = std::numeric_limits<Integer>::max()) {
  Integer value = 0;
  if (!read_number(text, value) || value < least || value > most) {
    fail("expected a whole number from ", least, " to ", most);
  }
  return value;
}

inline float parse_real(std::string_view text) {
  float value = 0;
  if (!read_number(text, value) || !std::isfinite(value)) fail("expected a number such as 0.8");
  return value;
}

}  // namespace treadle::cli
