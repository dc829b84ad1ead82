#include "runtime/text/json/pattern_syntax.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "runtime/text/utf8.h"
#include "support/error.h"

namespace treadle::runtime {
namespace {

using Kind = PatternTree::Kind;

constexpr char32_t kLastCharacter = 0x10FFFF;
constexpr CharacterRange kSurrogates = {0xD800, 0xDFFF};
constexpr int kMaxGroupDepth = 32;

// `ranges` may overlap, in any order.
CharacterSet complement(CharacterSet ranges) {
  ranges.push_back(kSurrogates);
  std::ranges::sort(ranges);
  CharacterSet rest;
  char32_t next = 0;
  for (const auto [first, last] : ranges) {
    if (first > next) rest.push_back({next, first - 1});
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= kLastCharacter) rest.push_back({next, kLastCharacter});
  return rest;
}

struct CharacterClass {
  CharacterSet surely;   // in every dialect
  CharacterSet perhaps;  // in some

  static CharacterClass of(char32_t first, char32_t last) { return {{{first, last}}, {{first, last}}}; }
  CharacterClass negated() const { return {complement(perhaps), complement(surely)}; }
  void add(const CharacterClass& more) {
    surely.insert(surely.end(), more.surely.begin(), more.surely.end());
    perhaps.insert(perhaps.end(), more.perhaps.begin(), more.perhaps.end());
  }
};

std::optional<CharacterClass> named_class(char letter) {
  const auto widened = [](const CharacterSet& surely, const CharacterSet& doubtful) {
    CharacterClass result{surely, surely};
    result.add({{}, doubtful});
    return result;
  };
  const CharacterSet beyond_ascii = {{0x80, kLastCharacter}};
  switch (letter) {
    case 'd': return widened({{'0', '9'}}, beyond_ascii);
    case 'w': return widened({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}, beyond_ascii);
    case 's':
      return widened({{'\t', '\r'}, {' ', ' '}}, {{0x1C, 0x1F},
                                                  {0x85, 0xA0},
                                                  {0x1680, 0x1680},
                                                  {0x2000, 0x200A},
                                                  {0x2028, 0x202F},
                                                  {0x205F, 0x205F},
                                                  {0x3000, 0x3000},
                                                  {0xFEFF, 0xFEFF}});
    case 'D':
    case 'W':
    case 'S': return named_class(static_cast<char>(letter - 'A' + 'a'))->negated();
    default: return {};
  }
}

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  PatternTree whole() {
    PatternTree tree = choice(0);
    if (!rest_.empty()) fail("a ) closes no group");
    return tree;
  }

 private:
  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t next_character() {
    if (rest_.empty()) fail("it ends too early");
    const Utf8Character character = first_character(rest_);
    rest_.remove_prefix(character.size);
    return character.code;
  }

  // With `digits`, exactly that many.
  std::optional<int> number(int base, size_t digits = 0) {
    const std::string_view text = digits == 0 ? rest_ : rest_.substr(0, digits);
    int value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
    const size_t size = end - text.data();
    if (error != std::errc() || text.starts_with('-') || size < digits) return {};
    rest_.remove_prefix(size);
    return value;
  }

  PatternTree choice(int depth) {
    if (depth > kMaxGroupDepth) fail("its groups nest deeper than ", kMaxGroupDepth);
    PatternTree tree{.kind = Kind::kChoice};
    do {
      std::vector<PatternTree>& items = tree.children.emplace_back().children;
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') items.push_back(repeated(atom(depth)));
    } while (take("|"));
    return tree;
  }

  PatternTree repeated(PatternTree item) {
    PatternTree tree{.kind = Kind::kRepeat};
    if (take("+")) {
      tree.least = 1;
    } else if (take("?")) {
      tree.most = 1;
    } else if (take("{")) {
      const std::optional<int> least = number(10);
      tree.least = least.value_or(0);
      tree.most = take(",") ? number(10).value_or(INT_MAX) : tree.least;
      if (!least || !take("}") || tree.most < tree.least) fail("a { begins no count, such as {2,5}");
    } else if (!take("*")) {
      return item;
    }
    take("?");  // a lazy repeat matches the same texts
    tree.children.push_back(std::move(item));
    return tree;
  }

  PatternTree atom(int depth) {
    if (take("^")) return {.kind = Kind::kStart};
    if (take("$")) return {.kind = Kind::kEnd};
    if (take("(")) {
      if (!take("?:") && take("?")) fail("lookaround, flags and named groups are not supported");
      PatternTree group = choice(depth + 1);
      if (!take(")")) fail("a ( is not closed");
      return group;
    }
    if (std::string_view("*+?{").find(rest_[0]) != std::string_view::npos) fail("a ", rest_[0], " repeats nothing");
    if (take(".")) return {Kind::kCharacter, complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}})};
    return {Kind::kCharacter, complement(complement((take("[") ? bracket() : member(false)).surely))};
  }

  CharacterClass bracket() {
    const bool negated = take("^");
    if (rest_.starts_with(']')) fail("dialects differ on a ] that opens a class; write \\]");
    CharacterClass members;
    while (!take("]")) members.add(member(true));
    return negated ? members.negated() : members;
  }

  CharacterClass member(bool in_bracket) {
    if (rest_.size() >= 2 && rest_[0] == '\\') {
      if (std::optional<CharacterClass> named = named_class(rest_[1])) {
        rest_.remove_prefix(2);
        return std::move(*named);
      }
    }
    const char32_t first = literal();
    const char32_t last = in_bracket && !rest_.starts_with("-]") && take("-") ? literal() : first;
    if (last < first) fail("a range runs backwards");
    return CharacterClass::of(first, last);
  }

  char32_t literal() {
    if (!take("\\")) return next_character();
    const char32_t code = next_character();
    if (code == 'x' || code == 'u') {
      const std::optional<int> value = number(16, code == 'x' ? 2 : 4);
      if (!value) fail("\\x needs 2 hexadecimal digits, and \\u needs 4");
      return *value;
    }
    if (const size_t at = std::u32string_view(U"tnvfr").find(code); at != std::u32string_view::npos) return '\t' + at;
    const char32_t lower = code | 0x20U;
    if ((code >= '0' && code <= '9') || (lower >= 'a' && lower <= 'z')) {
      fail('\\', static_cast<char>(code), " is not supported");
    }
    return code;
  }

  std::string_view rest_;
};

}  // namespace

CharacterSet all_characters() { return complement({}); }

PatternTree parse_pattern(std::string_view pattern) { return Parser(pattern).whole(); }

}  // namespace treadle::runtime
