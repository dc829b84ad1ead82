// Reads JSON without building it, so that a header of 100,000 tensors takes linear time and a bad one little memory.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace treadle::import {

// A value that is neither an object nor an array. It lives until the visitor returns.
struct JsonLeaf {
  std::span<const std::string> path;  // the keys from the root; an array's elements have the keys "0", "1", ...
  std::optional<int64_t> count;       // if it is a whole number from 0 to 2^63 - 1
  std::optional<std::string_view> text;
};

// Visits the leaves in order. `source` names the text in errors. Nesting deeper than 64 is refused.
void walk_json(std::string_view text, std::string_view source, const std::function<void(const JsonLeaf&)>& visit);

}  // namespace treadle::import
