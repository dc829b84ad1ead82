#include "runtime/text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "runtime/text/jinja/unicode.h"
#include "support/error.h"

namespace treadle::jinja {
namespace {

using Kind = Lexeme::Kind;
constexpr size_t kNowhere = std::string_view::npos;

// Appends what the escape at the start of `rest` (after its backslash) stands for, and gives its length.
size_t append_escape(std::string& out, std::string_view rest) {
  constexpr std::string_view kLetters = "abfnrtv\\'\"";
  constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
  const char letter = rest[0];
  if (letter == '\n') return 1;
  if (const size_t known = kLetters.find(letter); known != kNowhere) {
    out += kMeanings[known];
    return 1;
  }
  uint32_t code = 0;
  if (letter >= '0' && letter <= '7') {
    const char* end = std::from_chars(rest.data(), rest.data() + std::min<size_t>(rest.size(), 3), code, 8).ptr;
    out += to_utf8(code);
    return end - rest.data();
  }
  const size_t wanted = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
  if (wanted == 0) {
    out += '\\';
    return 0;
  }
  const std::string_view digits = rest.substr(1, wanted);
  const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr;
  if (static_cast<size_t>(end - digits.data()) != wanted || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
    fail("the escape \\", letter, digits, " names no character");
  }
  out += to_utf8(code);
  return wanted + 1;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), line_(line) {}

  std::vector<Lexeme> run() {
    for (size_t open = find_opening(); open != kNowhere; open = find_opening()) {
      const char type = source_[open + 1];
      read_data_before(open);
      if (type == '#') {
        skip_comment();
      } else if (type == '{') {
        read_code(Kind::kBeginPrint, Kind::kEndPrint, "}}");
      } else if (const auto close = find_bare_close(at_, "raw")) {
        read_raw(*close);
      } else {
        read_code(Kind::kBeginTag, Kind::kEndTag, "%}");
      }
    }
    if (at_ < source_.size()) emit(Kind::kData, source_.size());
    emit(Kind::kEnd, at_);
    return std::move(lexemes_);
  }

 private:
  char peek(size_t at) const { return at < source_.size() ? source_[at] : '\0'; }
  bool has(size_t at, std::string_view text) const { return source_.substr(at).starts_with(text); }
  bool has_digit(size_t at) const { return peek(at) >= '0' && peek(at) <= '9'; }
  size_t past_sign(size_t at) const { return peek(at) == '-' || peek(at) == '+' ? at + 1 : at; }

  void move_to(size_t end) {
    line_ += static_cast<int>(std::ranges::count(source_.substr(at_, end - at_), '\n'));
    at_ = end;
  }

  void emit(Kind kind, size_t end, Value literal = {}) {
    lexemes_.push_back({kind, line_, source_.substr(at_, end - at_), std::move(literal)});
    move_to(end);
  }

  size_t find_opening() const {
    size_t at = source_.find('{', at_);
    while (at != kNowhere && peek(at + 1) != '{' && peek(at + 1) != '%' && peek(at + 1) != '#') {
      at = source_.find('{', at + 1);
    }
    return at;
  }

  // Emits the text before a tag, less the white space that the tag removes, and moves inside the tag.
  void read_data_before(size_t open) {
    const std::string_view data = source_.substr(at_, open - at_);
    const char sign = peek(open + 2);
    size_t kept = data.size();
    if (sign == '-') {
      kept = skip_space_backward(data, kept);
    } else if (sign != '+' && source_[open + 1] != '{') {
      const size_t line_start = data.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && skip_space(data, line_start) == data.size()) kept = line_start;
    }
    if (kept > 0) emit(Kind::kData, at_ + kept);
    move_to(past_sign(open + 2));
  }

  // `close` is at a closing delimiter, or at the sign before one. Gives where the next text starts.
  size_t past_close(size_t close, bool trims_newline) const {
    const size_t end = past_sign(close) + 2;
    if (peek(close) == '-') return skip_space(source_, end);
    return trims_newline && peek(close) != '+' && peek(end) == '\n' ? end + 1 : end;
  }

  void skip_comment() {
    size_t close = source_.find("#}", at_);
    if (close == kNowhere) fail("this comment has no '#}'");
    if (close > at_ && past_sign(close - 1) == close) --close;
    move_to(past_close(close, true));
  }

  // Where the tag closes, if from `inside` on it holds only `word`.
  std::optional<size_t> find_bare_close(size_t inside, std::string_view word) const {
    const size_t start = skip_space(source_, inside);
    if (!has(start, word)) return std::nullopt;
    const size_t close = skip_space(source_, start + word.size());
    return has(past_sign(close), "%}") ? std::optional(close) : std::nullopt;
  }

  void read_raw(size_t close) {
    move_to(past_close(close, false));
    for (size_t open = source_.find("{%", at_); open != kNowhere; open = source_.find("{%", open + 1)) {
      if (const auto end = find_bare_close(past_sign(open + 2), "endraw")) {
        read_data_before(open);
        return move_to(past_close(*end, true));
      }
    }
    fail("this 'raw' has no 'endraw'");
  }

  void read_code(Kind begin, Kind end, std::string_view closer) {
    const int first_line = line_;
    const bool is_tag = begin == Kind::kBeginTag;
    emit(begin, at_);
    brackets_ = 0;
    for (move_to(skip_space(source_, at_)); at_ < source_.size(); move_to(skip_space(source_, at_))) {
      const size_t delimiter = peek(at_) == '+' && !is_tag ? at_ : past_sign(at_);
      if (brackets_ <= 0 && has(delimiter, closer)) {
        const size_t next = past_close(at_, is_tag);
        emit(end, delimiter + closer.size());
        return move_to(next);
      }
      if (peek(at_) == '"' || peek(at_) == '\'') {
        read_string();
      } else if (has_digit(at_)) {
        read_number();
      } else if (!read_name()) {
        read_symbol();
      }
    }
    line_ = first_line;
    fail("this tag has no '", closer, "'", brackets_ != 0 ? ", or leaves a bracket open" : "");
  }

  void read_string() {
    std::string text;
    size_t end = at_ + 1;
    while (end < source_.size() && source_[end] != source_[at_]) {
      const char c = source_[end++];
      if (c == '\\' && end < source_.size()) {
        end += append_escape(text, source_.substr(end));
      } else {
        text += c;
      }
    }
    if (end >= source_.size()) fail("this string has no closing quote");
    emit(Kind::kLiteral, end + 1, Text(text));
  }

  size_t past_digits(size_t at) const {
    while (has_digit(at) || (peek(at) == '_' && has_digit(at + 1))) ++at;
    return at;
  }

  size_t past_fraction_and_exponent(size_t at) const {
    if (peek(at) == '.' && has_digit(at + 1)) at = past_digits(at + 1);
    const bool exponent = (peek(at) == 'e' || peek(at) == 'E') && has_digit(past_sign(at + 1));
    return exponent ? past_digits(past_sign(at + 1)) : at;
  }

  template <typename Number, typename... Base>
  void emit_number(size_t start, size_t end, Base... base) {
    std::string digits(source_.substr(start, end - start));
    std::erase(digits, '_');
    Number number{};
    const auto [stop, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base...);
    if (error != std::errc() || stop != digits.data() + digits.size()) {
      fail("'", source_.substr(at_, std::min<size_t>(end - at_, 40)), "' is not a number that fits 64 bits");
    }
    emit(Kind::kLiteral, end, number);
  }

  void read_number() {
    if (const int base = has(at_, "0x") ? 16 : has(at_, "0o") ? 8 : has(at_, "0b") ? 2 : 0) {
      const size_t end = std::min(source_.find_first_not_of("0123456789abcdefABCDEF_", at_ + 2), source_.size());
      return emit_number<int64_t>(at_ + 2, end, base);
    }
    const size_t whole = past_digits(at_);
    // After a dot a number is an index, so `pairs.0.1` holds no float.
    const size_t end = source_[at_ - 1] == '.' ? whole : past_fraction_and_exponent(whole);
    end == whole ? emit_number<int64_t>(at_, end) : emit_number<double>(at_, end);
  }

  bool read_name() {
    size_t end = at_;
    while (end < source_.size() && (source_[end] == '_' || is_alphanumeric(character_at(source_, end).code))) {
      end += character_at(source_, end).size;
    }
    if (end == at_) return false;
    if (end - at_ > kMaxNameBytes) fail("a name passed the limit of ", kMaxNameBytes, " bytes");
    emit(Kind::kName, end);
    return true;
  }

  void read_symbol() {
    for (const std::string_view pair : {"**", "//", "==", "!=", "<=", ">="}) {
      if (has(at_, pair)) return emit(Kind::kSymbol, at_ + 2);
    }
    const char c = source_[at_];
    if (std::string_view("+-*/%~<>=.,:|()[]{}").find(c) == kNowhere) {
      fail("unexpected character '", source_.substr(at_, character_at(source_, at_).size), "'");
    }
    if (c == '(' || c == '[' || c == '{') ++brackets_;
    if (c == ')' || c == ']' || c == '}') --brackets_;
    emit(Kind::kSymbol, at_ + 1);
  }

  std::string_view source_;
  int& line_;
  size_t at_ = 0;
  int brackets_ = 0;  // while one is open, `}}` does not end the tag
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::string normalize_newlines(std::string_view source) {
  std::string text;
  text.reserve(source.size());
  for (size_t at = 0; at < source.size(); ++at) {
    if (source.substr(at, 2) != "\r\n") text += source[at] == '\r' ? '\n' : source[at];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

std::vector<Lexeme> tokenize(std::string_view source, int& line) { return Lexer(source, line).run(); }

}  // namespace treadle::jinja
