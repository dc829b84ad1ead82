#include "runtime/text/jinja/access.h"

#include <algorithm>
#include <charconv>

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/compare.h"
#include "runtime/text/jinja/strings.h"
#include "runtime/text/jinja/unicode.h"
#include "support/error.h"

namespace treadle::jinja {
namespace {

bool is_indexable(const Value& value) {
  return value.is_text() || value.is_sequence(Sequence::kList) || value.is_sequence(Sequence::kTuple);
}

Builtin find_method(const Value& value, std::string_view name) {
  if (value.is_text()) return find_string_method(name);
  if (value.is_dict()) return find_dict_method(name);
  return value.is_sequence() ? find_sequence_method(name) : nullptr;
}

// Walks from the end that `index` counts from, so that `text[-1]` and `text[:5]` cost nothing on a long text.
// Gives npos if the text is too short.
size_t offset_from_either_end(std::string_view text, int64_t index, Budget& budget) {
  const bool backward = index < 0;
  size_t at = backward ? text.size() : 0;
  for (; index < 0 && at > 0; ++index) at -= character_before(text, at).size;
  for (; index > 0 && at < text.size(); --index) at += character_at(text, at).size;
  budget.decode(backward ? text.size() - at : at);
  return index == 0 ? at : std::string_view::npos;
}

Text slice_run(const Text& text, const Value& start, const Value& stop, Budget& budget) {
  const auto offset = [&](const Value& bound, size_t fallback) -> size_t {
    if (bound.is_none()) return fallback;
    const size_t at = offset_from_either_end(text.view(), bound.integer(), budget);
    if (at != std::string_view::npos) return at;
    return bound.integer() < 0 ? 0 : text.size();
  };
  return text.slice(offset(start, 0), offset(stop, text.size()));
}

Items slice_items(std::span<const Value> items, const Value& start, const Value& stop, int64_t step) {
  const auto size = static_cast<int64_t>(items.size());
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto index = [&](const Value& bound, int64_t fallback) {
    if (bound.is_none()) return fallback;
    return std::clamp(bound.integer() < 0 ? bound.integer() + size : bound.integer(), lowest, highest);
  };
  const int64_t end = index(stop, step > 0 ? highest : lowest);
  step = std::clamp(step, -size - 1, size + 1);
  Items picked;
  for (int64_t i = index(start, step > 0 ? lowest : highest); step > 0 ? i < end : i > end; i += step) {
    picked.push_back(items[i]);
  }
  return picked;
}

Value get_element(const Value& value, int64_t index, Budget& budget) {
  if (value.is_text()) {
    const Text& text = value.text();
    const size_t at = offset_from_either_end(text.view(), index, budget);
    if (at < text.size()) return text.slice(at, at + character_at(text.view(), at).size);
  } else {
    const auto size = static_cast<int64_t>(value.items().size());
    if (index >= -size && index < size) return value.items()[index < 0 ? index + size : index];
  }
  return Undefined{Text(cat('[', index, ']')), value.type_name()};
}

}  // namespace

Value get_attribute(const Value& value, const Text& name, Budget& budget) {
  value.require_defined();
  if (value.is_object()) return value.object().attribute(value, name, budget);
  if (const Builtin method = find_method(value, name.view())) return bind_builtin(method, value);
  if (value.is_dict() && !is_mutating_dict_method(name.view())) {
    if (const Value* found = find_entry(value.entries(), name.view(), budget)) return *found;
  }
  return Undefined{name, value.type_name()};
}

Value get_item(const Value& value, const Value& key, Budget& budget) {
  value.require_defined();
  if (value.is_dict()) {
    if (const Value* found = find_entry(value.entries(), key, budget)) return *found;
  }
  if (key.is_integer() && is_indexable(value)) return get_element(value, key.integer(), budget);
  return key.is_text() ? get_attribute(value, key.text(), budget) : Value();
}

Value get_path(const Value& value, const Value& path, Budget& budget) {
  if (!path.is_text()) return get_item(value, path, budget);
  budget.decode(path.text().size());
  Value found = value;
  for (const Value& part : split(path.text(), ".", -1, End::kLeft)) {
    const std::string_view name = part.text().view();
    uint32_t index = 0;
    const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), index);
    const bool numeric = error == std::errc() && end == name.data() + name.size();
    found = get_item(found, numeric ? Value(index) : part, budget);
  }
  return found;
}

Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step, Budget& budget) {
  if (!is_indexable(value)) value.refuse("a string or list to slice");
  const int64_t stride = step.is_none() ? 1 : step.integer();
  if (stride == 0) fail("a slice's step cannot be zero");
  if (value.is_sequence())
    return Value::sequence(slice_items(value.items(), start, stop, stride), value.sequence_type());
  if (stride == 1) return slice_run(value.text(), start, stop, budget);
  const Value characters = iterate(value, budget);
  Text picked;
  for (const Value& character : slice_items(characters.items(), start, stop, stride)) picked.append(character.text());
  return picked;
}

size_t length(const Value& value, Budget& budget) {
  if (value.is_undefined()) return 0;
  if (value.is_dict()) return value.entries().size();
  if (value.is_sequence()) return value.items().size();
  if (!value.is_text()) value.refuse("a string, list or dict to measure");
  budget.step(value.text().size() / 8);
  return count_characters(value.text().view());
}

bool is_iterable(const Value& value) {
  return value.is_undefined() || value.is_text() || value.is_sequence() || value.is_dict();
}

Value iterate(const Value& value, Budget& budget) {
  if (!is_iterable(value)) value.refuse("a string, list or dict to loop over");
  if (value.is_sequence()) {
    budget.step(value.items().size());
    return value;
  }
  Items items;
  if (value.is_dict()) {
    for (const Entry& entry : value.entries()) items.push_back(entry.key);
  } else if (value.is_text()) {
    const Text& text = value.text();
    for (size_t at = 0, next = 0; at < text.size(); at = next) {
      next = at + character_at(text.view(), at).size;
      push(items, text.slice(at, next));
    }
  }
  Value sequence = Value::sequence(std::move(items));
  sequence.charge(budget);
  return sequence;
}

Items pairs_of(const Value& dict) {
  Items pairs;
  for (const auto& [key, value] : dict.entries()) pairs.push_back(make_tuple(key, value));
  return pairs;
}

}  // namespace treadle::jinja
