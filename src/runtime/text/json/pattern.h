// The strings that a schema allows, as a deterministic automaton over characters.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/json/effort.h"

namespace treadle::runtime {

struct Pattern {
  static constexpr int kNever = 1 << 30;

  struct Edge {
    char32_t first = 0;
    char32_t last = 0;
    int to = 0;
  };
  struct State {
    std::vector<Edge> edges;
    int distance = kNever;  // the fewest characters that complete a match
  };

  bool matches(std::string_view text) const;

  std::vector<State> states;  // it starts in the first
};

// Matches the texts of at least `min_length` characters in which each of `expressions` finds a match.
Pattern compile_pattern(std::span<const std::string> expressions, int min_length, Effort& effort);

// An expression that matches only strings of a "format", though not all of them. Empty for a format that says nothing
// of a string's text, such as "password". None for one that is not known.
std::optional<std::string> format_expression(std::string_view format);

}  // namespace treadle::runtime
