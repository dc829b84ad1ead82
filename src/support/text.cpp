#include "support/text.h"

#include <array>
#include <charconv>

namespace treadle {

std::string format_number(double value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value, std::chars_format::general, 7).ptr};
}

std::string format_bytes(uint64_t bytes) {
  if (bytes < 1000) return cat(bytes, " B");
  auto value = static_cast<double>(bytes) / 1000;
  const std::array units = {"kB", "MB", "GB", "TB"};
  size_t unit = 0;
  for (; value >= 1000 && unit + 1 < units.size(); ++unit) value /= 1000;
  std::array<char, 32> digits{};
  char* end = std::to_chars(digits.begin(), digits.end(), value, std::chars_format::fixed, 1).ptr;
  return cat(std::string(digits.data(), end), ' ', units[unit]);
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

}  // namespace treadle
