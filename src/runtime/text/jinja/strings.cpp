#include "runtime/text/jinja/strings.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/text/jinja/print.h"
#include "runtime/text/jinja/unicode.h"
#include "support/error.h"

namespace treadle::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::string reversed(std::string_view text) { return {text.rbegin(), text.rend()}; }

bool is_cased(char32_t code) { return is_lower(code) || is_upper(code); }

bool starts_word(Case style, char32_t previous) {
  if (style == Case::kTitle) return !is_cased(previous);
  return style == Case::kWordTitle && (is_space(previous) || std::u32string_view(U"-({[<").find(previous) != kNowhere);
}

std::string_view html_entity(char c) {
  switch (c) {
    case '&': return "&amp;";
    case '<': return "&lt;";
    case '>': return "&gt;";
    case '"': return "&#34;";
    case '\'': return "&#39;";
    default: return "";
  }
}

}  // namespace

size_t find_text(std::string_view text, std::string_view needle, size_t from) {
  // Unlike string_view::find, memmem is never quadratic.
  const void* match = memmem(text.data() + from, text.size() - from, needle.data(), needle.size());
  return match ? static_cast<const char*>(match) - text.data() : kNowhere;
}

size_t find_last_text(std::string_view text, std::string_view needle) {
  if (needle.size() > text.size()) return kNowhere;
  const size_t at = find_text(reversed(text), reversed(needle));
  return at == kNowhere ? kNowhere : text.size() - at - needle.size();
}

Text strip(const Text& text, const Value* characters, End end, Budget& budget) {
  std::vector<char32_t> set;
  if (characters) {
    const std::string_view list = characters->text().view();
    budget.step(4 * list.size());
    for (size_t at = 0; at < list.size(); at += character_at(list, at).size) set.push_back(character_at(list, at).code);
    std::ranges::sort(set);
  }
  const auto removes = [&](Character c) {
    return characters ? std::ranges::binary_search(set, c.code) : is_space(c.code);
  };
  const std::string_view bytes = text.view();
  size_t first = 0;
  size_t last = bytes.size();
  while (end != End::kRight && first < last && removes(character_at(bytes, first))) {
    first += character_at(bytes, first).size;
  }
  while (end != End::kLeft && first < last && removes(character_before(bytes, last))) {
    last -= character_before(bytes, last).size;
  }
  budget.decode(first + bytes.size() - last);
  return text.slice(first, last);
}

Items split(const Text& text, std::string_view separator, int64_t limit, End from) {
  if (separator.empty()) fail("cannot split at an empty separator");
  if (separator.size() > text.size()) return {text};
  // Splitting from the right is splitting the mirror image.
  const bool mirror = from == End::kRight;
  const std::string mirrored_text = mirror ? reversed(text.view()) : "";
  const std::string mirrored_separator = mirror ? reversed(separator) : "";
  const std::string_view bytes = mirror ? mirrored_text : text.view();
  if (mirror) separator = mirrored_separator;

  Items parts;
  for (size_t at = 0;;) {
    const size_t match = std::cmp_equal(parts.size(), limit) ? kNowhere : find_text(bytes, separator, at);
    const size_t end = std::min(match, bytes.size());
    push(parts, mirror ? text.slice(bytes.size() - end, bytes.size() - at) : text.slice(at, end));
    if (match == kNowhere) break;
    at = match + separator.size();
  }
  if (mirror) std::ranges::reverse(parts);
  return parts;
}

Items split_at_space(const Text& text, int64_t limit, End from) {
  const std::string_view bytes = text.view();
  const auto is_last = [limit](const Items& parts) { return std::cmp_equal(parts.size(), limit); };
  Items parts;
  if (from == End::kLeft) {
    for (size_t at = skip_space(bytes, 0); at < bytes.size();) {
      size_t end = is_last(parts) ? bytes.size() : at;
      while (end < bytes.size() && !is_space(character_at(bytes, end).code)) end += character_at(bytes, end).size;
      push(parts, text.slice(at, end));
      at = skip_space(bytes, end);
    }
    return parts;
  }
  for (size_t end = skip_space_backward(bytes, bytes.size()); end > 0;) {
    size_t at = is_last(parts) ? 0 : end;
    while (at > 0 && !is_space(character_before(bytes, at).code)) at -= character_before(bytes, at).size;
    push(parts, text.slice(at, end));
    end = skip_space_backward(bytes, at);
  }
  std::ranges::reverse(parts);
  return parts;
}

Items split_lines(const Text& text, bool keep_ends) {
  const std::string_view bytes = text.view();
  Items lines;
  size_t start = 0;
  for (size_t at = 0, next = 0; at < bytes.size(); at = next) {
    const Character c = character_at(bytes, at);
    next = at + c.size;
    if (!is_line_break(c.code)) continue;
    if (bytes.substr(at, 2) == "\r\n") ++next;
    push(lines, text.slice(start, keep_ends ? next : at));
    start = next;
  }
  if (start < bytes.size()) push(lines, text.slice(start));
  return lines;
}

Text replace(const Text& text, std::string_view old, const Text& replacement, int64_t limit, Budget& budget) {
  const std::string_view bytes = text.view();
  budget.scan(bytes.size());
  Text result;
  size_t copied = 0;
  for (size_t from = 0, count = 0; from <= bytes.size() && std::cmp_not_equal(count, limit); ++count) {
    const size_t match = find_text(bytes, old, from);
    if (match == kNowhere) break;
    budget.step(2);
    result.append(text, copied, match);
    result.append(replacement);
    copied = match + old.size();
    // An empty pattern matches before each character, and at the end.
    from = copied;
    if (old.empty()) from += match < bytes.size() ? character_at(bytes, match).size : 1;
  }
  if (result.empty()) return text.slice(copied);
  result.append(text, copied, bytes.size());
  return result;
}

Text change_case(const Text& text, Case style, Budget& budget) {
  const std::string_view bytes = text.view();
  budget.step(2 * bytes.size());
  Text result;
  char32_t previous = ' ';
  for (size_t at = 0; at < bytes.size();) {
    const Character c = character_at(bytes, at);
    const bool initial = style == Case::kCapitalized ? at == 0 : starts_word(style, previous);
    if (c.size == 1 && c.code >= 0x80) {
      result.append(text, at, at + 1);
    } else if (style == Case::kUpper || (initial && style == Case::kWordTitle)) {
      result.append(to_upper(c.code), text.origin_at(at));
    } else {
      result.append(initial ? to_title(c.code) : to_lower(c.code), text.origin_at(at));
    }
    previous = c.code;
    at += c.size;
  }
  return result;
}

bool is_all_in_case(std::string_view text, Case style, Budget& budget) {
  budget.decode(text.size());
  bool lower = false;
  bool upper = false;
  for (size_t at = 0; at < text.size();) {
    const Character c = character_at(text, at);
    lower |= is_lower(c.code);
    upper |= is_upper(c.code);
    at += c.size;
  }
  return lower != upper && lower == (style == Case::kLower);
}

Text pad(const Text& text, int64_t width, const Text& fill, End end, Budget& budget) {
  if (width <= 0) return text;
  budget.decode(text.size());
  const int64_t missing = width - static_cast<int64_t>(count_characters(text.view()));
  if (missing <= 0) return text;
  int64_t left = end == End::kLeft ? missing : 0;
  if (end == End::kBoth) left = missing / 2 + (missing % 2) * (width % 2);  // str.center's rounding
  Text result;
  result.append_copies(fill, left);
  result.append(text);
  result.append_copies(fill, missing - left);
  return result;
}

Value escape_html(const Value& value, Budget& budget) {
  if (value.is_markup()) return value;
  const Text text = to_text(value, budget);
  const std::string_view bytes = text.view();
  budget.decode(bytes.size());
  Text result;
  size_t copied = 0;
  for (size_t at = 0; at < bytes.size(); ++at) {
    const std::string_view entity = html_entity(bytes[at]);
    if (entity.empty()) continue;
    result.append(text, copied, at);
    result.append(entity, text.origin_at(at));
    copied = at + 1;
  }
  result.append(text, copied, bytes.size());
  return Value::markup(std::move(result));
}

}  // namespace treadle::jinja
