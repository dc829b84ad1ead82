// Reads the regular expressions of JSON Schema. PCRE2 can test a text, but not tell whether a beginning can still
// become a match, which sampling must know.
#pragma once

#include <climits>
#include <cstdint>
#include <string_view>
#include <vector>

namespace treadle::runtime {

struct CharacterRange {
  char32_t first = 0;
  char32_t last = 0;

  auto operator<=>(const CharacterRange&) const = default;
};

// Sorted, disjoint, and with no surrogates.
using CharacterSet = std::vector<CharacterRange>;

CharacterSet all_characters();

struct PatternTree {
  enum class Kind : uint8_t { kCharacter, kSequence, kChoice, kRepeat, kStart, kEnd };

  Kind kind = Kind::kSequence;
  CharacterSet characters;
  std::vector<PatternTree> children;
  int least = 0;  // repeats
  int most = INT_MAX;
};

// Where dialects disagree on a class, as on whether \w holds an accented letter, it has what all of them would match.
// Throws the cause for what no finite automaton here can hold: lookaround, back references, \b and \p.
PatternTree parse_pattern(std::string_view pattern);

}  // namespace treadle::runtime
