// Building strings without the weight of <format> or <sstream>.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

namespace treadle {

std::string format_number(double value);
// "1.5 GB", in powers of 1000.
std::string format_bytes(uint64_t bytes);
std::string lowercase(std::string_view text);

// Joins strings, characters, numbers and paths.
template <typename... Parts>
std::string cat(const Parts&... parts) {
  std::string text;
  [[maybe_unused]] const auto append = [&text]<typename Part>(const Part& part) {
    if constexpr (std::same_as<Part, char>) {
      text += part;
    } else if constexpr (std::integral<Part>) {
      text += std::to_string(part);
    } else if constexpr (std::floating_point<Part>) {
      text += format_number(part);
    } else if constexpr (requires { part.native(); }) {
      text += part.native();
    } else {
      text += std::string_view(part);
    }
  };
  (append(parts), ...);
  return text;
}

template <typename Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    text += cat(first ? "" : separator, item);
    first = false;
  }
  return text;
}

}  // namespace treadle
