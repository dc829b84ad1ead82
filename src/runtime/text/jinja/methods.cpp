// The methods of Python's str, list and dict that change nothing.
#include <algorithm>
#include <array>

#include "runtime/text/jinja/access.h"
#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/compare.h"
#include "runtime/text/jinja/format.h"
#include "runtime/text/jinja/strings.h"
#include "runtime/text/jinja/unicode.h"
#include "support/error.h"

namespace treadle::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool has_affix(std::string_view text, std::string_view affix, End end, Budget& budget) {
  budget.scan(affix.size());
  return end == End::kLeft ? text.starts_with(affix) : text.ends_with(affix);
}

// The part of `self` between the optional start and end that follow the first argument.
Text searched_part(const Value& self, const Call& call) {
  return get_slice(self, call.value_or(1, "start", None{}), call.value_or(2, "end", None{}), None{}, call.budget)
      .text();
}

template <End kEnd>
Value strip_method(const Value& self, const Call& call) {
  return strip(self.text(), call.optional(0, "chars"), kEnd, call.budget);
}

template <End kFrom>
Value split_method(const Value& self, const Call& call) {
  const int64_t limit = call.integer_or(1, "maxsplit", -1);
  if (const Value* separator = call.optional(0, "sep")) {
    call.budget.scan(self.text().size());
    return Value::sequence(split(self.text(), separator->text().view(), limit, kFrom));
  }
  call.budget.decode(self.text().size());
  return Value::sequence(split_at_space(self.text(), limit, kFrom));
}

Value splitlines(const Value& self, const Call& call) {
  call.budget.decode(self.text().size());
  return Value::sequence(split_lines(self.text(), call.flag(0, "keepends")));
}

template <End kFrom>
Value partition(const Value& self, const Call& call) {
  const Text& text = self.text();
  call.budget.scan(text.size());
  const Items parts = split(text, call.required(0, "sep").text().view(), 1, kFrom);
  if (parts.size() == 1) {
    return Value::sequence(kFrom == End::kLeft ? Items{text, Text(), Text()} : Items{Text(), Text(), text},
                           Sequence::kTuple);
  }
  const Text separator = text.slice(parts[0].text().size(), text.size() - parts[1].text().size());
  return Value::sequence({parts[0], separator, parts[1]}, Sequence::kTuple);
}

template <End kEnd>
Value has_affix_method(const Value& self, const Call& call) {
  const Text text = searched_part(self, call);
  const Value& wanted = call.required(0, "prefix");
  const auto choices = wanted.is_sequence(Sequence::kTuple) ? wanted.items() : std::span(&wanted, 1);
  call.budget.step(choices.size());
  return std::ranges::any_of(
      choices, [&](const Value& affix) { return has_affix(text.view(), affix.text().view(), kEnd, call.budget); });
}

template <End kEnd>
Value remove_affix(const Value& self, const Call& call) {
  const Text& text = self.text();
  const std::string_view affix = call.required(0, "prefix").text().view();
  if (!has_affix(text.view(), affix, kEnd, call.budget)) return self;
  return kEnd == End::kLeft ? text.slice(affix.size()) : text.slice(0, text.size() - affix.size());
}

template <End kFrom>
Value find_method(const Value& self, const Call& call) {
  const Text part = searched_part(self, call);
  const std::string_view needle = call.required(0, "sub").text().view();
  call.budget.step(self.text().size() / 8);
  const size_t at = kFrom == End::kLeft ? find_text(part.view(), needle) : find_last_text(part.view(), needle);
  if (at == kNowhere) return -1;
  const Value skipped = get_slice(self, None{}, call.integer_or(1, "start", 0), None{}, call.budget);
  return count_characters(skipped.text().view()) + count_characters(part.view().substr(0, at));
}

template <End kFrom>
Value index_method(const Value& self, const Call& call) {
  Value index = find_method<kFrom>(self, call);
  if (index.integer() < 0) fail("index() did not find the substring");
  return index;
}

Value count_method(const Value& self, const Call& call) {
  const Text part = searched_part(self, call);
  const std::string_view needle = call.required(0, "sub").text().view();
  if (needle.empty()) return length(part, call.budget) + 1;
  call.budget.scan(part.size());
  size_t count = 0;
  for (size_t at = 0; (at = find_text(part.view(), needle, at)) != kNowhere; at += needle.size()) ++count;
  call.budget.step(count);
  return count;
}

Value replace_method(const Value& self, const Call& call) {
  return replace(self.text(), call.required(0, "old").text().view(), call.required(1, "new").text(),
                 call.integer_or(2, "count", -1), call.budget);
}

Value join_method(const Value& self, const Call& call) {
  const Value parts = iterate(call.required(0, "iterable"), call.budget);
  Text joined;
  for (const Value& part : parts.items()) {
    if (&part != parts.items().data()) joined.append(self.text());
    joined.append(part.text());
  }
  return joined;
}

template <Case kCase>
Value case_method(const Value& self, const Call& call) {
  return change_case(self.text(), kCase, call.budget);
}

template <Case kCase>
Value is_in_case(const Value& self, const Call& call) {
  return is_all_in_case(self.text().view(), kCase, call.budget);
}

template <bool (*kHolds)(char32_t)>
Value is_all(const Value& self, const Call& call) {
  const std::string_view text = self.text().view();
  size_t at = 0;
  while (at < text.size() && kHolds(character_at(text, at).code)) at += character_at(text, at).size;
  call.budget.decode(at);
  return at == text.size() && at > 0;
}

template <End kEnd>
Value pad_method(const Value& self, const Call& call) {
  return pad(self.text(), call.required(0, "width").integer(), call.text_or(1, "fillchar", " "), kEnd, call.budget);
}

Value zfill(const Value& self, const Call& call) {
  const Text& text = self.text();
  const int sign = text.view().starts_with('-') || text.view().starts_with('+') ? 1 : 0;
  const int64_t width = std::max<int64_t>(call.required(0, "width").integer(), 0);
  Text filled;
  filled.append(text, 0, sign);
  filled.append(pad(text.slice(sign), width - sign, Text("0"), End::kLeft, call.budget));
  return filled;
}

Value sequence_index(const Value& self, const Call& call) {
  const auto items = self.items();
  for (size_t i = 0; i < items.size(); ++i) {
    if (equal(items[i], call.required(0, "value"), call.budget)) return i;
  }
  fail("index() did not find the value in the ", self.type_name());
}

Value sequence_count(const Value& self, const Call& call) {
  const Value& wanted = call.required(0, "value");
  return std::ranges::count_if(self.items(), [&](const Value& item) { return equal(item, wanted, call.budget); });
}

Value dict_get(const Value& self, const Call& call) {
  const Value* found = find_entry(self.entries(), call.required(0, "key"), call.budget);
  return found ? *found : call.value_or(1, "default", None{});
}

template <Sequence kView>
Value dict_view(const Value& self, const Call& /*call*/) {
  if (kView == Sequence::kItems) return Value::sequence(pairs_of(self), kView);
  Items items;
  for (const auto& [key, value] : self.entries()) items.push_back(kView == Sequence::kKeys ? key : value);
  return Value::sequence(std::move(items), kView);
}

Value copy_method(const Value& self, const Call& /*call*/) { return self; }

}  // namespace

Builtin find_string_method(std::string_view name) {
  static const BuiltinTable kMethods = {
      {"strip", strip_method<End::kBoth>},
      {"lstrip", strip_method<End::kLeft>},
      {"rstrip", strip_method<End::kRight>},
      {"split", split_method<End::kLeft>},
      {"rsplit", split_method<End::kRight>},
      {"splitlines", splitlines},
      {"partition", partition<End::kLeft>},
      {"rpartition", partition<End::kRight>},
      {"startswith", has_affix_method<End::kLeft>},
      {"endswith", has_affix_method<End::kRight>},
      {"removeprefix", remove_affix<End::kLeft>},
      {"removesuffix", remove_affix<End::kRight>},
      {"find", find_method<End::kLeft>},
      {"rfind", find_method<End::kRight>},
      {"index", index_method<End::kLeft>},
      {"rindex", index_method<End::kRight>},
      {"count", count_method},
      {"replace", replace_method},
      {"join", join_method},
      {"format", [](const Value& self, const Call& call) -> Value { return format_braces(self.text(), call); }},
      {"lower", case_method<Case::kLower>},
      {"upper", case_method<Case::kUpper>},
      {"capitalize", case_method<Case::kCapitalized>},
      {"title", case_method<Case::kTitle>},
      {"islower", is_in_case<Case::kLower>},
      {"isupper", is_in_case<Case::kUpper>},
      {"isalpha", is_all<is_letter>},
      {"isalnum", is_all<is_alphanumeric>},
      {"isdigit", is_all<is_digit>},
      {"isdecimal", is_all<is_digit>},
      {"isspace", is_all<is_space>},
      {"ljust", pad_method<End::kRight>},
      {"rjust", pad_method<End::kLeft>},
      {"center", pad_method<End::kBoth>},
      {"zfill", zfill},
  };
  return kMethods.find(name);
}

Builtin find_sequence_method(std::string_view name) {
  static const BuiltinTable kMethods = {{"index", sequence_index}, {"count", sequence_count}, {"copy", copy_method}};
  return kMethods.find(name);
}

Builtin find_dict_method(std::string_view name) {
  static const BuiltinTable kMethods = {
      {"get", dict_get},
      {"keys", dict_view<Sequence::kKeys>},
      {"values", dict_view<Sequence::kValues>},
      {"items", dict_view<Sequence::kItems>},
      {"copy", copy_method},
  };
  return kMethods.find(name);
}

bool is_mutating_dict_method(std::string_view name) {
  static constexpr std::array<std::string_view, 5> kNames = {"clear", "pop", "popitem", "setdefault", "update"};
  return std::ranges::find(kNames, name) != kNames.end();
}

}  // namespace treadle::jinja
