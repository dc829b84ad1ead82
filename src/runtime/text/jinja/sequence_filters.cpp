// Filters that go through the items of a list, the keys of a dict or the characters of a string.
#include <algorithm>

#include "runtime/text/jinja/access.h"
#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/compare.h"
#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/print.h"
#include "runtime/text/jinja/strings.h"
#include "support/error.h"

namespace treadle::jinja {
namespace {

Value generator(Items items) { return Value::sequence(std::move(items), Sequence::kGenerator); }

Items copy_items(const Value& self, Budget& budget) {
  const Value sequence = iterate(self, budget);
  return {sequence.items().begin(), sequence.items().end()};
}

Value pick(const Value& item, const Value* attribute, Budget& budget) {
  return attribute ? get_path(item, *attribute, budget) : item;
}

Value fold_case(const Value& key, bool case_sensitive, Budget& budget) {
  return key.is_text() && !case_sensitive ? change_case(key.text(), Case::kLower, budget) : key;
}

// Each item, under the key that it is compared by.
Entries keyed_items(const Value& self, const Value* attribute, bool case_sensitive, Budget& budget) {
  const Value sequence = iterate(self, budget);
  budget.scan(sequence.items().size() * sizeof(Entry));
  Entries keyed;
  keyed.reserve(sequence.items().size());
  for (const Value& item : sequence.items()) {
    keyed.push_back({fold_case(pick(item, attribute, budget), case_sensitive, budget), item});
  }
  return keyed;
}

Items values_of(const Entries& entries) {
  Items values;
  for (const Entry& entry : entries) values.push_back(entry.value);
  return values;
}

Value length_filter(const Value& self, const Call& call) { return length(self, call.budget); }
Value list_filter(const Value& self, const Call& call) { return Value::sequence(copy_items(self, call.budget)); }

Value items_filter(const Value& self, const Call& /*call*/) {
  return generator(self.is_undefined() ? Items() : pairs_of(self));
}

template <End kEnd>
Value end_filter(const Value& self, const Call& call) {
  if (self.is_text()) return get_item(self, kEnd == End::kLeft ? 0 : -1, call.budget);
  const Value sequence = self.is_sequence() ? self : iterate(self, call.budget);
  if (sequence.items().empty()) return Undefined{Text(kEnd == End::kLeft ? "first" : "last"), "empty list"};
  return kEnd == End::kLeft ? sequence.items().front() : sequence.items().back();
}

Value reverse_filter(const Value& self, const Call& call) {
  if (self.is_text()) return get_slice(self, None{}, None{}, -1, call.budget);
  Items items = copy_items(self, call.budget);
  std::ranges::reverse(items);
  return self.is_sequence(Sequence::kGenerator) ? Value::sequence(std::move(items)) : generator(std::move(items));
}

Value join_filter(const Value& self, const Call& call) {
  const Text separator = to_text(call.value_or(0, "d", Text()), call.budget);
  const Value sequence = iterate(self, call.budget);
  Text joined;
  for (const Value& item : sequence.items()) {
    if (&item != sequence.items().data()) joined.append(separator);
    joined.append(to_text(pick(item, call.optional(1, "attribute"), call.budget), call.budget));
  }
  return joined;
}

Value map_filter(const Value& self, const Call& call) {
  if (!self.truthy()) return generator({});
  const Value* attribute = call.positional.empty() ? call.find_named("attribute") : nullptr;
  const Value* fallback = call.optional(SIZE_MAX, "default");
  const Call inner = call.without_first(1);
  Items items = copy_items(self, call.budget);
  for (Value& item : items) {
    if (attribute == nullptr) {
      item = apply_filter(call.required(0, "filter").text().view(), item, inner);
    } else {
      item = get_path(item, *attribute, call.budget);
      if (item.is_undefined() && fallback) item = *fallback;
    }
  }
  return generator(std::move(items));
}

// select, reject, selectattr and rejectattr.
template <bool kKeep, bool kByAttribute>
Value select_filter(const Value& self, const Call& call) {
  if (!self.truthy()) return generator({});
  const Value* attribute = kByAttribute ? &call.required(0, "attribute") : nullptr;
  const size_t test_position = kByAttribute ? 1 : 0;
  const Value* test = call.find(test_position, "test");
  const Call inner = call.without_first(test_position + 1);
  const Value sequence = iterate(self, call.budget);
  Items kept;
  for (const Value& item : sequence.items()) {
    const Value tested = pick(item, attribute, call.budget);
    if ((test ? apply_test(test->text().view(), tested, inner) : tested.truthy()) == kKeep) kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value sort_filter(const Value& self, const Call& call) {
  Entries keyed = keyed_items(self, call.optional(2, "attribute"), call.flag(1, "case_sensitive"), call.budget);
  sort_entries(keyed, call.flag(0, "reverse"), call.budget);
  return Value::sequence(values_of(keyed));
}

Value dictsort_filter(const Value& self, const Call& call) {
  const Value column = call.text_or(1, "by", "key").view() == "value" ? 1 : 0;
  Entries keyed = keyed_items(Value::sequence(pairs_of(self)), &column, call.flag(0, "case_sensitive"), call.budget);
  sort_entries(keyed, call.flag(2, "reverse"), call.budget);
  return Value::sequence(values_of(keyed));
}

Value unique_filter(const Value& self, const Call& call) {
  Entries seen;
  for (Entry& entry : keyed_items(self, call.optional(1, "attribute"), call.flag(0, "case_sensitive"), call.budget)) {
    if (find_entry(seen, entry.key, call.budget) == nullptr) seen.push_back(std::move(entry));
  }
  return generator(values_of(seen));
}

// Gives (key, items) pairs.
Value groupby_filter(const Value& self, const Call& call) {
  const Value& attribute = call.required(0, "attribute");
  Entries keyed = keyed_items(self, &attribute, call.flag(2, "case_sensitive"), call.budget);
  sort_entries(keyed, false, call.budget);
  Items groups;
  for (size_t first = 0, next = 0; first < keyed.size(); first = next) {
    Items members = {keyed[next++].value};
    while (next < keyed.size() && equal(keyed[next].key, keyed[first].key, call.budget)) {
      members.push_back(keyed[next++].value);
    }
    groups.push_back(
        make_tuple(get_path(keyed[first].value, attribute, call.budget), Value::sequence(std::move(members))));
    groups.back().charge(call.budget);
  }
  return Value::sequence(std::move(groups));
}

template <Operator kBeats>
Value extreme_filter(const Value& self, const Call& call) {
  const Entries keyed = keyed_items(self, call.optional(1, "attribute"), call.flag(0, "case_sensitive"), call.budget);
  const Entry* best = nullptr;
  for (const Entry& entry : keyed) {
    if (best == nullptr || apply_operator(kBeats, entry.key, best->key, call.budget).truthy()) best = &entry;
  }
  return best ? best->value : Value();
}

Value sum_filter(const Value& self, const Call& call) {
  const Value sequence = iterate(self, call.budget);
  Value total = call.value_or(1, "start", 0);
  for (const Value& item : sequence.items()) {
    total = apply_operator(Operator::kAdd, total, pick(item, call.optional(0, "attribute"), call.budget), call.budget);
    total.charge(call.budget);
  }
  return total;
}

Value batch_filter(const Value& self, const Call& call) {
  const int64_t count = call.required(0, "linecount").integer();
  if (count < 1) fail("batch needs a size of at least 1, but got ", count);
  const Value* fill = call.optional(1, "fill_with");
  const Value sequence = iterate(self, call.budget);
  Items batches;
  for (auto rest = sequence.items(); !rest.empty();) {
    const auto taken = rest.first(std::min(rest.size(), static_cast<size_t>(count)));
    rest = rest.subspan(taken.size());
    Items batch(taken.begin(), taken.end());
    while (fill && std::cmp_less(batch.size(), count)) push(batch, *fill);
    batches.push_back(Value::sequence(std::move(batch)));
    batches.back().charge(call.budget);
  }
  return generator(std::move(batches));
}

}  // namespace

Builtin find_sequence_filter(std::string_view name) {
  static const BuiltinTable kFilters = {
      {"batch", batch_filter},
      {"count", length_filter},
      {"dictsort", dictsort_filter},
      {"first", end_filter<End::kLeft>},
      {"groupby", groupby_filter},
      {"items", items_filter},
      {"join", join_filter},
      {"last", end_filter<End::kRight>},
      {"length", length_filter},
      {"list", list_filter},
      {"map", map_filter},
      {"max", extreme_filter<Operator::kGreater>},
      {"min", extreme_filter<Operator::kLess>},
      {"reject", select_filter<false, false>},
      {"rejectattr", select_filter<false, true>},
      {"reverse", reverse_filter},
      {"select", select_filter<true, false>},
      {"selectattr", select_filter<true, true>},
      {"sort", sort_filter},
      {"sum", sum_filter},
      {"unique", unique_filter},
  };
  return kFilters.find(name);
}

}  // namespace treadle::jinja
