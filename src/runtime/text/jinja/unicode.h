// Characters as Python sees them. A byte that is not UTF-8 counts as one character, and is never changed.
#pragma once

#include <string>
#include <string_view>

namespace treadle::jinja {

struct Character {
  char32_t code;
  size_t size;  // in bytes
};

Character character_at(std::string_view text, size_t offset);
Character character_before(std::string_view text, size_t offset);
size_t count_characters(std::string_view text);
// The offset of character `index`, or the text's size if it has no more than that many.
size_t offset_of_character(std::string_view text, size_t index);
std::string to_utf8(char32_t code);

// The offset past the white space that begins at `offset`, and the offset of that which ends there.
size_t skip_space(std::string_view text, size_t offset);
size_t skip_space_backward(std::string_view text, size_t offset);

bool is_space(char32_t code);
bool is_line_break(char32_t code);
bool is_printable(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_alphanumeric(char32_t code);
bool is_lower(char32_t code);
bool is_upper(char32_t code);

std::string to_lower(char32_t code);
std::string to_upper(char32_t code);
std::string to_title(char32_t code);

}  // namespace treadle::jinja
