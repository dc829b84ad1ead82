#include "runtime/text/jinja/unicode.h"

#include <utf8proc.h>

#include <array>
#include <cstdint>

namespace treadle::jinja {
namespace {

constexpr char32_t kReplacement = 0xFFFD;
constexpr char32_t kSharpS = 0xDF;
constexpr char32_t kDottedCapitalI = 0x130;

int32_t signed_code(char32_t code) { return static_cast<int32_t>(code); }

bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(signed_code(code));
  return category >= first && category <= last;
}

}  // namespace

Character character_at(std::string_view text, size_t offset) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data() + offset);
  if (*bytes < 0x80) return {*bytes, 1};
  int32_t code = 0;
  const auto size = utf8proc_iterate(bytes, static_cast<utf8proc_ssize_t>(text.size() - offset), &code);
  if (size <= 0) return {kReplacement, 1};
  return {static_cast<char32_t>(code), static_cast<size_t>(size)};
}

Character character_before(std::string_view text, size_t offset) {
  size_t size = 1;
  while (size < 4 && size < offset && (static_cast<uint8_t>(text[offset - size]) & 0xC0U) == 0x80) ++size;
  const Character found = character_at(text, offset - size);
  return found.size == size ? found : Character{kReplacement, 1};
}

size_t count_characters(std::string_view text) {
  size_t count = 0;
  for (size_t at = 0; at < text.size(); at += character_at(text, at).size) ++count;
  return count;
}

size_t offset_of_character(std::string_view text, size_t index) {
  size_t at = 0;
  for (; index > 0 && at < text.size(); --index) at += character_at(text, at).size;
  return at;
}

std::string to_utf8(char32_t code) {
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(signed_code(code), bytes.data());
  return {reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(size)};
}

size_t skip_space(std::string_view text, size_t offset) {
  while (offset < text.size()) {
    const Character next = character_at(text, offset);
    if (!is_space(next.code)) break;
    offset += next.size;
  }
  return offset;
}

size_t skip_space_backward(std::string_view text, size_t offset) {
  while (offset > 0) {
    const Character last = character_before(text, offset);
    if (!is_space(last.code)) break;
    offset -= last.size;
  }
  return offset;
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

bool is_printable(char32_t code) {
  if (code < 0x80) return code >= ' ' && code != 0x7F;
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool is_letter(char32_t code) { return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool is_digit(char32_t code) { return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND); }
bool is_alphanumeric(char32_t code) {
  return is_letter(code) || in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}
bool is_lower(char32_t code) { return in_categories(code, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL); }
bool is_upper(char32_t code) { return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU); }

// utf8proc maps one character to one. Of the longer mappings, these are the two that living languages need.
std::string to_lower(char32_t code) {
  return code == kDottedCapitalI ? "i\u0307" : to_utf8(utf8proc_tolower(signed_code(code)));
}
std::string to_upper(char32_t code) { return code == kSharpS ? "SS" : to_utf8(utf8proc_toupper(signed_code(code))); }
std::string to_title(char32_t code) { return code == kSharpS ? "Ss" : to_utf8(utf8proc_totitle(signed_code(code))); }

}  // namespace treadle::jinja
