#include "emulator/statement.h"

#include <algorithm>
#include <charconv>

#include "support/error.h"

namespace treadle::emulator {
namespace {

bool strip(std::string_view& text, std::string_view prefix, std::string_view suffix = "") {
  if (text.size() < prefix.size() + suffix.size() || !text.starts_with(prefix) || !text.ends_with(suffix)) return false;
  text = text.substr(prefix.size(), text.size() - prefix.size() - suffix.size());
  return true;
}

bool starts_with_digit(std::string_view text) { return !text.empty() && text[0] >= '0' && text[0] <= '9'; }

std::optional<Operand> parse_named_register(std::string_view text) {
  static constexpr struct {
    std::string_view name;
    int index;
    int count;
  } kNamed[] = {{"vcc", kVcc, 2},      {"vcc_lo", kVcc, 1},       {"vcc_hi", kVcc + 1, 1}, {"exec", kExec, 2},
                {"exec_lo", kExec, 1}, {"exec_hi", kExec + 1, 1}, {"m0", kM0, 1},          {"src_scc", kScc, 1}};
  if (text == "off" || text == "null") return Operand{};
  for (const auto& named : kNamed) {
    if (named.name == text) return Operand::scalar(named.index, named.count);
  }
  return std::nullopt;
}

// v7, v7.h, s[2:3], a[0:3], ttmp9
std::optional<Operand> parse_numbered_register(std::string_view text, const RegisterCounts& counts) {
  const struct {
    std::string_view prefix;
    File file;
    int first;
    int count;
  } banks[] = {{"v", File::kVector, 0, counts.vectors},
               {"a", File::kVector, counts.vectors, counts.accumulators},
               {"s", File::kScalar, 0, counts.scalars},
               {"ttmp", File::kScalar, kTtmp, 16}};
  for (const auto& bank : banks) {
    std::string_view numbers = text;
    if (!strip(numbers, bank.prefix)) continue;
    strip(numbers, "[", "]");
    if (!starts_with_digit(numbers)) continue;
    Operand operand{.file = bank.file};
    if (strip(numbers, "", ".h")) operand.shift = 16;
    if (operand.shift != 0 || strip(numbers, "", ".l")) operand.bits = 16;
    const std::vector<std::string_view> ends = split(numbers, ":");
    const auto first = static_cast<int>(parse_number(ends.front()));
    const auto last = static_cast<int>(parse_number(ends.back()));
    if (last >= bank.count) {
      fail("out of bounds: register ", bank.prefix, last, ", where the kernel descriptor grants ", bank.count);
    }
    operand.index = bank.first + first;
    operand.count = last - first + 1;
    return operand;
  }
  return std::nullopt;
}

std::optional<Operand> parse_operand(std::string_view text, const RegisterCounts& counts) {
  if (starts_with_digit(text.substr(text.starts_with('-') ? 1 : 0))) {
    if (text.find('.') == std::string_view::npos) return Operand::number(parse_number(text));
    double real = 0;
    std::from_chars(text.begin(), text.end(), real);
    return Operand{.file = File::kConstant, .real = real};
  }
  bool Operand::* modifier = nullptr;
  if (strip(text, "-") || strip(text, "neg(", ")")) {
    modifier = &Operand::negated;
  } else if (strip(text, "|", "|")) {
    modifier = &Operand::absolute;
  } else if (strip(text, "sext(", ")")) {
    modifier = &Operand::sign_extends;
  } else {
    const std::optional<Operand> named = parse_named_register(text);
    return named ? named : parse_numbered_register(text, counts);
  }
  std::optional<Operand> operand = parse_operand(text, counts);
  if (operand) (*operand).*modifier = true;
  return operand;
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  size_t start = 0;
  int depth = 0;
  for (size_t at = 0; at <= text.size(); ++at) {
    if (at == text.size() || (depth == 0 && separators.find(text[at]) != std::string_view::npos)) {
      if (at > start) parts.push_back(text.substr(start, at - start));
      start = at + 1;
    } else if (text[at] == '(' || text[at] == '[') {
      ++depth;
    } else if (text[at] == ')' || text[at] == ']') {
      --depth;
    }
  }
  return parts;
}

int64_t parse_number(std::string_view text) {
  std::string_view digits = text;
  const bool negative = strip(digits, "-");
  const int base = strip(digits, "0x") ? 16 : 10;
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  if (error != std::errc() || end != digits.end()) fail("unknown modifier or operand ", text);
  return static_cast<int64_t>(negative ? -value : value);
}

std::vector<int> parse_list(std::string_view text) {
  strip(text, "[", "]");
  std::vector<int> list;
  for (const std::string_view item : split(text, ",")) list.push_back(static_cast<int>(parse_number(item)));
  return list;
}

Statement::Statement(std::string_view text, const RegisterCounts& counts) {
  std::vector<std::string_view> words = split(text, " ,");
  for (const char* suffix : {"_dpp", "_sdwa", "_e32", "_e64"}) strip(words[0], "", suffix);
  name = words[0];
  for (size_t i = 1; i < words.size(); ++i) {
    if (const std::optional<Operand> operand = parse_operand(words[i], counts)) {
      operands.push_back(*operand);
      continue;
    }
    const std::string_view key = words[i].substr(0, words[i].find_first_of(":("));
    std::string_view value = words[i].substr(key.size());
    if (!strip(value, ":")) strip(value, "(", ")");
    modifiers_.emplace_back(key, value);
  }
}

void Statement::expect_operands(size_t count) const {
  if (operands.size() != count) fail("unknown form, with ", operands.size(), " known operands and not ", count);
}

std::optional<std::string> Statement::take(std::string_view key) {
  const auto found = std::ranges::find_if(modifiers_, [&](const auto& modifier) { return modifier.first == key; });
  if (found == modifiers_.end()) return std::nullopt;
  std::string value = found->second;
  modifiers_.erase(found);
  return value;
}

std::optional<int64_t> Statement::take_number(std::string_view key) {
  const std::optional<std::string> value = take(key);
  return value ? std::optional(parse_number(*value)) : std::nullopt;
}

std::vector<int> Statement::take_list(std::string_view key) { return parse_list(take(key).value_or("")); }

void Statement::expect_no_modifiers() const {
  if (!modifiers_.empty()) fail("unknown modifier ", modifiers_.front().first);
}

}  // namespace treadle::emulator
