// Python's string algorithms, in linear time, keeping each byte's origin.
#pragma once

#include <string_view>

#include "runtime/text/jinja/value.h"

namespace treadle::jinja {

enum class End : uint8_t { kLeft, kRight, kBoth };
enum class Case : uint8_t {
  kLower,
  kUpper,
  kCapitalized,
  kTitle,      // str.title: a word starts after anything but a letter
  kWordTitle,  // the title filter: a word starts after a space, a hyphen or an opening bracket
};

// The byte offset of the first match at or after `from`, or of the last match; npos if there is none.
size_t find_text(std::string_view text, std::string_view needle, size_t from = 0);
size_t find_last_text(std::string_view text, std::string_view needle);

// Removes any of `characters`, or white space if that is null.
Text strip(const Text& text, const Value* characters, End end, Budget& budget);

// At most `limit` cuts are made, starting at the given end. A negative limit is none.
Items split(const Text& text, std::string_view separator, int64_t limit, End from);
Items split_at_space(const Text& text, int64_t limit, End from);
Items split_lines(const Text& text, bool keep_ends);
Text replace(const Text& text, std::string_view old, const Text& replacement, int64_t limit, Budget& budget);

Text change_case(const Text& text, Case style, Budget& budget);
// True if the text has letters of that case, and none of the other.
bool is_all_in_case(std::string_view text, Case style, Budget& budget);

// Adds `fill` at the given end until the text is `width` characters long.
Text pad(const Text& text, int64_t width, const Text& fill, End end, Budget& budget);
// Markup stays as it is.
Value escape_html(const Value& value, Budget& budget);

}  // namespace treadle::jinja
