#include "runtime/text/added_token_finder.h"

#include <utf8proc.h>

#include <algorithm>
#include <span>

#include "runtime/text/utf8.h"

namespace treadle::runtime {
namespace {

bool is_space(char32_t code) {
  const auto category = utf8proc_category(static_cast<int32_t>(code));
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

// Letters, marks, digits, and connectors such as "_".
bool is_word_character(char32_t code) {
  const auto category = utf8proc_category(static_cast<int32_t>(code));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
         code == 0x200C || code == 0x200D;
}

bool touches_word(std::string_view text, TextSpan span) {
  return (span.begin > 0 && is_word_character(last_character(text.substr(0, span.begin)).code)) ||
         (span.end < text.size() && is_word_character(first_character(text.substr(span.end)).code));
}

TextSpan with_stripped_space(std::string_view text, TextSpan span, const AddedToken& token, size_t lowest) {
  while (token.strips_left && span.begin > lowest) {
    const Utf8Character before = last_character(text.substr(0, span.begin));
    if (!is_space(before.code)) break;
    span.begin -= before.size;
  }
  while (token.strips_right && span.end < text.size()) {
    const Utf8Character after = first_character(text.substr(span.end));
    if (!is_space(after.code)) break;
    span.end += after.size;
  }
  return span;
}

}  // namespace

AddedTokenFinder::AddedTokenFinder(std::vector<Entry> entries) : entries_(std::move(entries)) {
  // A spelling that is not UTF-8 could only match by cutting a character in two.
  std::erase_if(entries_, [](const Entry& entry) {
    return entry.token.text.empty() || repair_utf8(entry.token.text) != entry.token.text;
  });
  std::ranges::stable_sort(entries_, [](const Entry& a, const Entry& b) { return a.token.text < b.token.text; });
  for (const Entry& entry : entries_) first_bytes_.set(static_cast<uint8_t>(entry.token.text[0]));
}

const AddedToken* AddedTokenFinder::longest_at(const MarkedText& input, size_t at) const {
  if (!first_bytes_[static_cast<uint8_t>(input.text[at])]) return nullptr;
  const AddedToken* longest = nullptr;
  std::span<const Entry> candidates = entries_;
  for (size_t depth = 0; !candidates.empty() && at + depth < input.text.size(); ++depth) {
    const auto byte_of = [depth](const Entry& entry) { return static_cast<uint8_t>(entry.token.text[depth]); };
    candidates = std::ranges::equal_range(candidates, static_cast<uint8_t>(input.text[at + depth]), {}, byte_of);
    for (; !candidates.empty() && candidates[0].token.text.size() == depth + 1; candidates = candidates.subspan(1)) {
      const Entry& entry = candidates[0];
      if (entry.only_in_template && input.marks.empty()) continue;
      if (!entry.special || !input.touches_literal({at, at + depth + 1})) longest = &entry.token;
    }
  }
  return longest;
}

std::vector<AddedTokenFinder::Part> AddedTokenFinder::divide(const MarkedText& input) const {
  const std::string_view text = input.text;
  std::vector<Part> parts;
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token = longest_at(input, at);
    TextSpan span = {at, at + (token != nullptr ? token->text.size() : 1)};
    if (token != nullptr && !(token->whole_word && touches_word(text, span))) {
      span = with_stripped_space(text, span, *token, done);
      if (done < span.begin) parts.push_back({{done, span.begin}});
      parts.push_back({span, token->id});
      done = span.end;
    }
    at = span.end;
  }
  if (done < text.size()) parts.push_back({{done, text.size()}});
  return parts;
}

}  // namespace treadle::runtime
