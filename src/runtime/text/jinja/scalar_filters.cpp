// Filters that take one string or number, or any value as a whole.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "runtime/text/jinja/access.h"
#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/format.h"
#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/print.h"
#include "runtime/text/jinja/strings.h"
#include "runtime/text/jinja/unicode.h"
#include "support/error.h"

namespace treadle::jinja {
namespace {

// Python reads a number from text with spaces around it, a plus sign, or underscores between digits.
template <typename Number, typename... Base>
std::optional<Number> parse_number(const Text& text, Budget& budget, Base... base) {
  budget.decode(text.size());
  std::string digits(strip(text, nullptr, End::kBoth, budget).view());
  std::erase(digits, '_');
  const char* end = digits.data() + digits.size();
  Number number{};
  const auto [stop, error] = std::from_chars(digits.data() + (digits.starts_with('+') ? 1 : 0), end, number, base...);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

std::optional<double> to_float(const Value& value, Budget& budget) {
  value.require_defined();
  if (value.is_number()) return value.number();
  return value.is_text() ? parse_number<double>(value.text(), budget) : std::nullopt;
}

Value int_filter(const Value& self, const Call& call) {
  if (self.is_integer()) return self.integer();
  if (self.is_text()) {
    const auto base = static_cast<int>(std::clamp<int64_t>(call.integer_or(1, "base", 10), 2, 36));
    const Text digits = self.text().slice(base == 16 && self.text().view().starts_with("0x") ? 2 : 0);
    if (const auto number = parse_number<int64_t>(digits, call.budget, base)) return *number;
  }
  const std::optional<double> number = to_float(self, call.budget);
  if (!number || !std::isfinite(*number)) return call.value_or(0, "default", 0);
  if (std::abs(*number) >= 0x1p63) fail("an integer passed the limit of 64 bits");
  return static_cast<int64_t>(*number);
}

Value float_filter(const Value& self, const Call& call) {
  const std::optional<double> number = to_float(self, call.budget);
  return number ? Value(*number) : call.value_or(0, "default", 0.0);
}

Value abs_filter(const Value& self, const Call& /*call*/) {
  if (!self.is_integer()) return std::abs(self.number());
  return self.integer() < 0 ? negate(self) : Value(self.integer());
}

Value round_filter(const Value& self, const Call& call) {
  const int64_t precision = call.integer_or(0, "precision", 0);
  const Text method = call.text_or(1, "method", "common");
  const double scale = std::pow(10.0, static_cast<double>(precision));
  if (method.view() == "ceil") return std::ceil(self.number() * scale) / scale;
  if (method.view() == "floor") return std::floor(self.number() * scale) / scale;
  if (method.view() != "common") fail("round's method must be 'common', 'ceil' or 'floor'");
  if (precision < 0) {
    const double unit = std::pow(10.0, -static_cast<double>(precision));
    const Value rounded = std::nearbyint(self.number() / unit) * unit;
    return self.is_integer() ? int_filter(rounded, {call.budget}) : rounded;
  }
  // Through decimal digits, since scaling would itself round: 2.675 is a little under its spelling.
  return self.is_integer() ? self.integer()
                           : float_filter(Text(format_float(self.number(), 'f', precision)), {call.budget});
}

Value default_filter(const Value& self, const Call& call) {
  const bool missing = self.is_undefined() || (call.flag(1, "boolean") && !self.truthy());
  return missing ? call.value_or(0, "default_value", Text()) : self;
}

Value attr_filter(const Value& self, const Call& call) {
  const Text& name = call.required(0, "name").text();
  if (self.is_dict() && find_dict_method(name.view()) == nullptr) return Undefined{name, self.type_name()};
  return get_attribute(self, name, call.budget);
}

Value string_filter(const Value& self, const Call& call) { return self.is_text() ? self : to_text(self, call.budget); }
Value safe_filter(const Value& self, const Call& call) { return Value::markup(to_text(self, call.budget)); }
Value escape_filter(const Value& self, const Call& call) { return escape_html(self, call.budget); }

Value trim_filter(const Value& self, const Call& call) {
  return strip(to_text(self, call.budget), call.optional(0, "chars"), End::kBoth, call.budget);
}

template <Case kCase>
Value case_filter(const Value& self, const Call& call) {
  return change_case(to_text(self, call.budget), kCase, call.budget);
}

Value center_filter(const Value& self, const Call& call) {
  return pad(to_text(self, call.budget), call.integer_or(0, "width", 80), Text(" "), End::kBoth, call.budget);
}

Value replace_filter(const Value& self, const Call& call) {
  return replace(to_text(self, call.budget), to_text(call.required(0, "old"), call.budget).view(),
                 to_text(call.required(1, "new"), call.budget), call.integer_or(2, "count", -1), call.budget);
}

Value format_filter(const Value& self, const Call& call) {
  const Value arguments =
      call.named.empty() ? Value::sequence(call.positional, Sequence::kTuple) : Value::dict(call.named);
  return format_percent(to_text(self, call.budget), arguments, call.budget);
}

// An indent is given as its text, or as a number of spaces.
Text indentation(const Value& width, Budget& budget) {
  if (width.is_text()) return width.text();
  Text spaces;
  spaces.append_copies(Text(" "), width.integer());
  spaces.charge(budget);
  return spaces;
}

Value indent_filter(const Value& self, const Call& call) {
  const Text indent = indentation(call.value_or(0, "width", 4), call.budget);
  const bool first = call.flag(1, "first");
  const bool blank = call.flag(2, "blank");
  Text text = self.text();
  call.budget.decode(text.size());
  text.append("\n");  // so that a final line break gives a final, empty line
  const Items lines = split_lines(text, false);
  call.budget.step(2 * lines.size());
  Text result;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) result.append("\n");
    if (i == 0 ? first : blank || lines[i].truthy()) result.append(indent);
    result.append(lines[i].text());
  }
  return result;
}

Value truncate_filter(const Value& self, const Call& call) {
  const int64_t limit = call.integer_or(0, "length", 255);
  const Text ending = call.text_or(2, "end", "...");
  const auto ending_size = static_cast<int64_t>(length(ending, call.budget));
  if (limit < ending_size) fail("truncate's length of ", limit, " is less than that of its ending");
  if (static_cast<int64_t>(length(self, call.budget)) - limit <= call.integer_or(3, "leeway", 5)) return self;
  Text kept = self.text().slice(0, offset_of_character(self.text().view(), limit - ending_size));
  if (!call.flag(1, "killwords")) kept = kept.slice(0, std::min(kept.view().rfind(' '), kept.size()));
  kept.append(ending);
  return kept;
}

Value wordcount_filter(const Value& self, const Call& call) {
  const Text text = to_text(self, call.budget);
  call.budget.decode(text.size());
  size_t words = 0;
  bool in_word = false;
  for (size_t at = 0; at < text.size();) {
    const Character c = character_at(text.view(), at);
    const bool is_word = c.code == '_' || is_alphanumeric(c.code);
    if (is_word && !in_word) ++words;
    in_word = is_word;
    at += c.size;
  }
  return words;
}

// That of transformers, which unlike Jinja's keeps key order and escapes no HTML.
Value tojson_filter(const Value& self, const Call& call) {
  JsonStyle style{.ensure_ascii = call.flag(0, "ensure_ascii"), .sort_keys = call.flag(3, "sort_keys")};
  if (const Value* indent = call.optional(1, "indent")) style.indent = indentation(*indent, call.budget);
  if (const Value* separators = call.optional(2, "separators")) {
    if (separators->items().size() != 2) fail("tojson takes two separators: between items, and after a key");
    style.item_separator = separators->items()[0].text();
    style.key_separator = separators->items()[1].text();
  } else {
    style.item_separator = Text(style.indent ? "," : ", ");
    style.key_separator = Text(": ");
  }
  return to_json(self, style, call.budget);
}

}  // namespace

Builtin find_scalar_filter(std::string_view name) {
  static const BuiltinTable kFilters = {
      {"abs", abs_filter},
      {"attr", attr_filter},
      {"capitalize", case_filter<Case::kCapitalized>},
      {"center", center_filter},
      {"d", default_filter},
      {"default", default_filter},
      {"e", escape_filter},
      {"escape", escape_filter},
      {"float", float_filter},
      {"format", format_filter},
      {"indent", indent_filter},
      {"int", int_filter},
      {"lower", case_filter<Case::kLower>},
      {"replace", replace_filter},
      {"round", round_filter},
      {"safe", safe_filter},
      {"string", string_filter},
      {"title", case_filter<Case::kWordTitle>},
      {"tojson", tojson_filter},
      {"trim", trim_filter},
      {"truncate", truncate_filter},
      {"upper", case_filter<Case::kUpper>},
      {"wordcount", wordcount_filter},
  };
  return kFilters.find(name);
}

}  // namespace treadle::jinja
