#include "runtime/text/jinja/print.h"

#include <array>
#include <charconv>
#include <cmath>

#include "runtime/text/jinja/compare.h"
#include "runtime/text/jinja/unicode.h"
#include "support/error.h"

namespace treadle::jinja {
namespace {

constexpr size_t kStepsToPrint = 4;

// The fewest digits that read back the same, with an exponent only where Python uses one.
std::string float_repr(double number) {
  if (std::isnan(number)) return "nan";
  if (std::isinf(number)) return number < 0 ? "-inf" : "inf";
  const bool plain = number == 0 || (std::abs(number) >= 1e-4 && std::abs(number) < 1e16);
  std::array<char, 40> digits{};
  const auto format = plain ? std::chars_format::fixed : std::chars_format::scientific;
  const std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number, format).ptr);
  return plain && text.find('.') == std::string::npos ? text + ".0" : text;
}

std::string hex_escape(char letter, char32_t code, unsigned digits) {
  std::string text = {'\\', letter};
  while (digits-- > 0) text += "0123456789abcdef"[(code >> (4 * digits)) & 0xFU];
  return text;
}

// Each gives the escape for a character, or nothing if it stands for itself.
std::string shared_escape(char32_t code, char quote) {
  if (code == '\\' || code == static_cast<char32_t>(quote)) return {'\\', static_cast<char>(code)};
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  return code == '\t' ? "\\t" : "";
}

std::string python_escape(char32_t code) {
  if (is_printable(code)) return "";
  if (code < 0x100) return hex_escape('x', code, 2);
  return code < 0x10000 ? hex_escape('u', code, 4) : hex_escape('U', code, 8);
}

std::string json_escape(char32_t code) {
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  return code < ' ' ? hex_escape('u', code, 4) : "";
}

std::string ascii_json_escape(char32_t code) {
  if (code < 0x7F) return json_escape(code);
  if (code < 0x10000) return hex_escape('u', code, 4);
  return hex_escape('u', 0xD800 + ((code - 0x10000) >> 10U), 4) + hex_escape('u', 0xDC00 + (code & 0x3FFU), 4);
}

void append_quoted(Text& out, const Text& text, char quote, std::string (*escape)(char32_t), Budget& budget) {
  const std::string_view bytes = text.view();
  budget.decode(bytes.size());
  out.append(std::string_view(&quote, 1));
  size_t copied = 0;
  for (size_t at = 0, next = 0; at < bytes.size(); at = next) {
    const char byte = bytes[at];
    next = at + 1;
    if (byte >= ' ' && byte <= '~' && byte != quote && byte != '\\') continue;
    const Character c = character_at(bytes, at);
    next = at + c.size;
    std::string escaped = shared_escape(c.code, quote);
    if (escaped.empty()) escaped = escape(c.code);
    if (escaped.empty()) continue;
    budget.step();
    out.append(text, copied, at);
    out.append(escaped, text.origin_at(at));
    copied = next;
  }
  out.append(text, copied, bytes.size());
  out.append(std::string_view(&quote, 1));
}

void append_repr(Text& out, const Value& value, Budget& budget);

void append_sequence_repr(Text& out, const Value& value, Budget& budget) {
  const bool tuple = value.is_sequence(Sequence::kTuple);
  const bool named = !tuple && !value.is_sequence(Sequence::kList);
  if (named) out.append(cat(value.type_name(), '('));
  out.append(tuple ? "(" : "[");
  for (const Value& item : value.items()) {
    if (&item != value.items().data()) out.append(", ");
    append_repr(out, item, budget);
  }
  if (tuple && value.items().size() == 1) out.append(",");
  out.append(tuple ? ")" : "]");
  if (named) out.append(")");
}

void append_repr(Text& out, const Value& value, Budget& budget) {
  budget.step(kStepsToPrint);
  switch (value.kind()) {
    case Value::Kind::kUndefined: return out.append("Undefined");
    case Value::Kind::kNone: return out.append("None");
    case Value::Kind::kBool: return out.append(value.truthy() ? "True" : "False");
    case Value::Kind::kInt: return out.append(std::to_string(value.integer()));
    case Value::Kind::kFloat: return out.append(float_repr(value.number()));
    case Value::Kind::kText: {
      const auto has = [&](char c) { return value.text().view().find(c) != std::string_view::npos; };
      return append_quoted(out, value.text(), has('\'') && !has('"') ? '"' : '\'', python_escape, budget);
    }
    case Value::Kind::kSequence: return append_sequence_repr(out, value, budget);
    case Value::Kind::kDict:
      out.append("{");
      for (const Entry& entry : value.entries()) {
        if (&entry != value.entries().data()) out.append(", ");
        append_repr(out, entry.key, budget);
        out.append(": ");
        append_repr(out, entry.value, budget);
      }
      return out.append("}");
    case Value::Kind::kObject: return out.append(cat('<', value.type_name(), '>'));
  }
}

class JsonWriter {
 public:
  JsonWriter(Text& out, const JsonStyle& style, Budget& budget) : out_(out), style_(style), budget_(budget) {}

  void write(const Value& value, int level) {
    budget_.step(kStepsToPrint);
    if (value.is_text()) {
      append_quoted(out_, value.text(), '"', style_.ensure_ascii ? ascii_json_escape : json_escape, budget_);
    } else if (value.is_dict()) {
      write_object(value.entries(), level);
    } else if (value.is_sequence(Sequence::kList) || value.is_sequence(Sequence::kTuple)) {
      write_array(value.items(), level);
    } else {
      out_.append(scalar(value));
    }
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is_none()) return "null";
    if (value.kind() == Value::Kind::kBool) return value.truthy() ? "true" : "false";
    if (value.is_integer()) return std::to_string(value.integer());
    if (!value.is_number()) value.refuse("a value that JSON can hold");
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() < 0 ? "-Infinity" : "Infinity";
    return float_repr(value.number());
  }

  void break_line(int level) {
    if (!style_.indent) return;
    out_.append("\n");
    out_.append_copies(*style_.indent, level);
  }

  void write_array(std::span<const Value> items, int level) {
    out_.append("[");
    for (const Value& item : items) {
      if (&item != items.data()) out_.append(style_.item_separator);
      break_line(level + 1);
      write(item, level + 1);
    }
    if (!items.empty()) break_line(level);
    out_.append("]");
  }

  void write_object(std::span<const Entry> entries, int level) {
    Entries sorted;
    if (style_.sort_keys) {
      sorted.assign(entries.begin(), entries.end());
      sort_entries(sorted, false, budget_);
      entries = sorted;
    }
    out_.append("{");
    for (const Entry& entry : entries) {
      if (&entry != entries.data()) out_.append(style_.item_separator);
      break_line(level + 1);
      write(entry.key.is_text() ? entry.key : Text(scalar(entry.key)), level + 1);
      out_.append(style_.key_separator);
      write(entry.value, level + 1);
    }
    if (!entries.empty()) break_line(level);
    out_.append("}");
  }

  Text& out_;
  const JsonStyle& style_;
  Budget& budget_;
};

}  // namespace

Text to_text(const Value& value, Budget& budget) {
  if (value.is_text()) return value.text();
  return value.is_undefined() ? Text() : to_repr(value, budget);
}

Text to_repr(const Value& value, Budget& budget) {
  Text out;
  append_repr(out, value, budget);
  out.charge(budget);
  return out;
}

Text to_json(const Value& value, const JsonStyle& style, Budget& budget) {
  Text out;
  JsonWriter(out, style, budget).write(value, 0);
  return out;
}

}  // namespace treadle::jinja
