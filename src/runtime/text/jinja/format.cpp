#include "runtime/text/jinja/format.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "runtime/text/jinja/access.h"
#include "runtime/text/jinja/compare.h"
#include "runtime/text/jinja/print.h"
#include "runtime/text/jinja/strings.h"
#include "runtime/text/jinja/unicode.h"
#include "support/error.h"

namespace treadle::jinja {
namespace {

constexpr size_t kStepsPerField = 16;

struct FieldStyle {
  Text fill{" "};
  char align = 0;  // '<', '>', '^', '=' (after the sign), or 0 for the type's own
  char sign = 0;
  bool thousands = false;
  int64_t width = 0;
  int64_t precision = -1;
  char type = 0;
};

class Cursor {
 public:
  explicit Cursor(std::string_view text, size_t at = 0) : text_(text), at_(at) {}

  size_t offset() const { return at_; }

  // The next character if it is one of `choices`, or else 0.
  char take(std::string_view choices) {
    return at_ < text_.size() && choices.find(text_[at_]) != std::string_view::npos ? text_[at_++] : '\0';
  }

  int64_t take_number() {
    int64_t number = 0;
    while (const char digit = take("0123456789")) {
      number = number * 10 + (digit - '0');
      check_text_size(number);
    }
    return number;
  }

  std::string_view take_until(char close) {
    const size_t end = text_.find(close, at_);
    if (end == std::string_view::npos) fail("a format string lacks a '", close, "'");
    const std::string_view inside = text_.substr(at_, end - at_);
    at_ = end + 1;
    return inside;
  }

 private:
  std::string_view text_;
  size_t at_;
};

std::string unsigned_digits(const Value& value, const FieldStyle& style, Budget& budget) {
  const int64_t precision = style.precision < 0 ? 6 : style.precision;
  if (style.type == '%') return format_float(std::abs(value.number()) * 100, 'f', precision) + '%';
  if (style.type == 'f' || style.type == 'e' || style.type == 'g') {
    return format_float(std::abs(value.number()), style.type, precision);
  }
  if (style.type == 0 && !value.is_integer()) {
    if (style.precision >= 0) return format_float(std::abs(value.number()), 'g', precision);
    return std::string(to_repr(std::abs(value.number()), budget).view());
  }
  const auto bits = static_cast<uint64_t>(value.integer());
  const int base = style.type == 'x' || style.type == 'X' ? 16 : style.type == 'o' ? 8 : style.type == 'b' ? 2 : 10;
  std::array<char, 64> buffer{};
  const uint64_t magnitude = value.integer() < 0 ? 0 - bits : bits;
  const std::string digits(buffer.data(), std::to_chars(buffer.begin(), buffer.end(), magnitude, base).ptr);
  return style.type == 'X' ? std::string(change_case(Text(digits), Case::kUpper, budget).view()) : digits;
}

Text format_number_field(const Value& value, const FieldStyle& style, Budget& budget) {
  std::string digits = unsigned_digits(value, style, budget);
  if (style.thousands) {
    for (size_t at = std::min(digits.find_first_not_of("0123456789"), digits.size()); at > 3;)
      digits.insert(at -= 3, ",");
  }
  Text text;
  if (std::signbit(value.number())) {
    text.append("-");
  } else if (style.sign == '+' || style.sign == ' ') {
    text.append(std::string_view(&style.sign, 1));
  }
  const int64_t width = style.align == '=' ? style.width - static_cast<int64_t>(text.size()) : 0;
  text.append(pad(Text(digits), width, style.fill, End::kLeft, budget));
  return text;
}

Text format_field(const Value& value, const FieldStyle& style, Budget& budget) {
  budget.step(kStepsPerField);
  const bool numeric = style.type == 0 ? value.is_number() && value.kind() != Value::Kind::kBool : style.type != 's';
  Text text = numeric ? format_number_field(value, style, budget) : to_text(value, budget);
  if (!numeric && style.precision >= 0) {
    text = text.slice(0, offset_of_character(text.view(), style.precision));
    budget.decode(text.size());
  }
  if (style.align == '^') {
    const auto size = static_cast<int64_t>(length(text, budget));
    text = pad(text, size + (style.width - size) / 2, style.fill, End::kLeft, budget);
  }
  const bool right_aligned = style.align == '>' || (style.align == 0 && numeric);
  return pad(text, style.width, style.fill, right_aligned ? End::kLeft : End::kRight, budget);
}

// Reads what follows a '%' and its key.
FieldStyle read_percent_style(Cursor& cursor) {
  FieldStyle style{.align = '>'};
  bool zeros = false;
  while (const char flag = cursor.take("-+ 0")) {
    if (flag == '-') style.align = '<';
    if (flag == '0') zeros = true;
    if (flag == '+' || flag == ' ') style.sign = flag;
  }
  style.width = cursor.take_number();
  if (cursor.take(".")) style.precision = cursor.take_number();
  style.type = cursor.take("srdixXofeg");
  if (style.type == 0) fail("a format string has a '%' that is not one of %s %r %d %i %x %X %o %f %e %g %%");
  if (zeros && style.align == '>' && style.type != 's' && style.type != 'r') {
    style.align = '=';
    style.fill = Text("0");
  }
  return style;
}

// Reads what follows the ':' of a field.
FieldStyle read_brace_style(const Text& spec) {
  FieldStyle style;
  const size_t first = spec.empty() ? 0 : character_at(spec.view(), 0).size;
  const bool has_fill = Cursor(spec.view(), first).take("<>^=") != 0;
  if (has_fill) style.fill = spec.slice(0, first);
  Cursor cursor(spec.view(), has_fill ? first : 0);
  style.align = cursor.take("<>^=");
  style.sign = cursor.take("+- ");
  if (cursor.take("0") && !has_fill) {
    style.fill = Text("0");
    if (style.align == 0) style.align = '=';
  }
  style.width = cursor.take_number();
  style.thousands = cursor.take(",") != 0;
  if (cursor.take(".")) style.precision = cursor.take_number();
  style.type = cursor.take("sdxXobfeg%");
  if (cursor.offset() != spec.size()) fail("the format '", spec.view().substr(0, 40), "' is not supported");
  return style;
}

Value brace_argument(const Text& name, size_t& next_position, const Call& call) {
  const size_t dot = std::min(name.view().find('.'), name.size());
  const std::string_view head = name.view().substr(0, dot);
  Cursor cursor(head);
  const size_t position = head.empty() ? next_position++ : cursor.take_number();
  const Value& value = call.required(cursor.offset() == head.size() ? position : SIZE_MAX, head);
  return dot == name.size() ? value : get_path(value, name.slice(dot + 1), call.budget);
}

// `field` is what stands between the braces.
Text format_brace_field(const Text& field, size_t& next_position, const Call& call) {
  const size_t colon = std::min(field.view().find(':'), field.size());
  const size_t bang = std::min(field.view().find('!'), colon);
  Value value = brace_argument(field.slice(0, bang), next_position, call);
  if (bang < colon)
    value = field.view().substr(bang, 2) == "!r" ? to_repr(value, call.budget) : to_text(value, call.budget);
  return format_field(value, read_brace_style(field.slice(colon + 1)), call.budget);
}

}  // namespace

std::string format_float(double number, char type, int64_t precision) {
  constexpr int kMaxPrecision = 100;
  if (precision > kMaxPrecision) fail("a precision of ", precision, " digits passes the limit of ", kMaxPrecision);
  using Format = std::chars_format;
  const Format format = type == 'f' ? Format::fixed : type == 'e' ? Format::scientific : Format::general;
  std::array<char, 320 + kMaxPrecision> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), number, format, static_cast<int>(precision)).ptr};
}

Text format_percent(const Text& pattern, const Value& arguments, Budget& budget) {
  const std::string_view bytes = pattern.view();
  budget.decode(bytes.size());
  const auto values = arguments.is_sequence(Sequence::kTuple) ? arguments.items() : std::span(&arguments, 1);
  size_t used = 0;
  Text out;
  size_t copied = 0;
  for (size_t at = bytes.find('%'); at != std::string_view::npos; at = bytes.find('%', copied)) {
    Cursor cursor(bytes, at + 1);
    if (cursor.take("%")) {
      out.append(pattern, copied, at + 1);
    } else {
      const Value* given = nullptr;
      if (cursor.take("(")) {
        given = find_entry(arguments.entries(), cursor.take_until(')'), budget);
      } else if (used < values.size()) {
        given = &values[used++];
      }
      if (given == nullptr) fail("a format string has a field that no argument fills");
      FieldStyle style = read_percent_style(cursor);
      Value value = *given;
      if (style.type == 'r') {
        value = to_repr(value, budget);
        style.type = 's';
      } else if ((style.type == 'd' || style.type == 'i') && !value.is_integer()) {
        value = std::trunc(value.number());
        style.type = 'f';
        style.precision = 0;
      }
      out.append(pattern, copied, at);
      out.append(format_field(value, style, budget));
    }
    copied = cursor.offset();
  }
  if (used < values.size() && !arguments.is_dict()) fail("a format string has fewer fields than arguments");
  out.append(pattern, copied, bytes.size());
  return out;
}

Text format_braces(const Text& pattern, const Call& call) {
  const std::string_view bytes = pattern.view();
  call.budget.decode(bytes.size());
  size_t next_position = 0;
  Text out;
  size_t copied = 0;
  for (size_t at = bytes.find_first_of("{}"); at != std::string_view::npos; at = bytes.find_first_of("{}", copied)) {
    Cursor cursor(bytes, at + 1);
    if (cursor.take(bytes.substr(at, 1))) {
      out.append(pattern, copied, at + 1);
    } else {
      if (bytes[at] == '}') fail("a format string has a single '}'");
      const size_t size = cursor.take_until('}').size();
      out.append(pattern, copied, at);
      out.append(format_brace_field(pattern.slice(at + 1, at + 1 + size), next_position, call));
    }
    copied = cursor.offset();
  }
  out.append(pattern, copied, bytes.size());
  return out;
}

}  // namespace treadle::jinja
