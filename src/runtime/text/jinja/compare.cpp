#include "runtime/text/jinja/compare.h"

#include <algorithm>

#include "runtime/text/jinja/strings.h"
#include "support/error.h"

namespace treadle::jinja {
namespace {

bool equal_text(std::string_view a, std::string_view b, Budget& budget) {
  if (a.size() != b.size()) return false;
  if (a.data() == b.data()) return true;
  budget.scan(a.size());
  return a == b;
}

bool equal_dicts(std::span<const Entry> a, std::span<const Entry> b, Budget& budget) {
  return a.size() == b.size() && std::ranges::all_of(a, [&](const Entry& entry) {
           const Value* other = find_entry(b, entry.key, budget);
           return other && equal(entry.value, *other, budget);
         });
}

std::partial_ordering order_numbers(const Value& a, const Value& b) {
  if (a.is_integer() && b.is_integer()) return a.integer() <=> b.integer();
  return a.number() <=> b.number();
}

}  // namespace

bool equal(const Value& a, const Value& b, Budget& budget) {
  budget.step();
  if (a.is_number() && b.is_number()) return std::is_eq(order_numbers(a, b));
  if (a.kind() != b.kind()) return false;
  switch (a.kind()) {
    case Value::Kind::kText: return equal_text(a.text().view(), b.text().view(), budget);
    case Value::Kind::kSequence:
      return a.sequence_type() == b.sequence_type() &&
             std::ranges::equal(a.items(), b.items(),
                                [&](const Value& x, const Value& y) { return equal(x, y, budget); });
    case Value::Kind::kDict: return equal_dicts(a.entries(), b.entries(), budget);
    case Value::Kind::kObject: return &a.object() == &b.object();
    default: return true;
  }
}

std::partial_ordering order(const Value& a, const Value& b, Budget& budget) {
  budget.step();
  if (a.is_number() && b.is_number()) return order_numbers(a, b);
  if (a.is_text() && b.is_text()) {
    budget.scan(std::min(a.text().size(), b.text().size()));
    return a.text().view() <=> b.text().view();  // UTF-8 sorts as its code points do
  }
  if (a.is_sequence() && b.is_sequence(a.sequence_type())) {
    const auto left = a.items();
    const auto right = b.items();
    for (size_t i = 0; i < std::min(left.size(), right.size()); ++i) {
      if (!equal(left[i], right[i], budget)) return order(left[i], right[i], budget);
    }
    return left.size() <=> right.size();
  }
  a.require_defined();
  b.require_defined();
  fail("cannot order ", a.type_name(), " and ", b.type_name());
}

bool contains(const Value& container, const Value& item, Budget& budget) {
  if (container.is_undefined()) return false;
  if (container.is_dict()) return find_entry(container.entries(), item, budget) != nullptr;
  if (container.is_text()) {
    budget.scan(container.text().size());
    return find_text(container.text().view(), item.text().view()) != std::string_view::npos;
  }
  if (!container.is_sequence()) container.refuse("a string, list or dict after 'in'");
  return std::ranges::any_of(container.items(), [&](const Value& other) { return equal(item, other, budget); });
}

const Value* find_entry(std::span<const Entry> entries, std::string_view key, Budget& budget) {
  budget.step(entries.size() / 4);
  for (const Entry& entry : entries) {
    if (entry.key.is_text() && equal_text(entry.key.text().view(), key, budget)) return &entry.value;
  }
  return nullptr;
}

const Value* find_entry(std::span<const Entry> entries, const Value& key, Budget& budget) {
  if (key.is_text()) return find_entry(entries, key.text().view(), budget);
  for (const Entry& entry : entries) {
    if (equal(entry.key, key, budget)) return &entry.value;
  }
  return nullptr;
}

void set_entry(Entries& entries, const Value& key, Value value, Budget& budget) {
  if (key.is_dict() || key.is_sequence(Sequence::kList)) fail("a ", key.type_name(), " cannot be a dict's key");
  if (const Value* known = find_entry(entries, key, budget)) {
    *const_cast<Value*>(known) = std::move(value);
  } else {
    entries.push_back({key, std::move(value)});
  }
}

void sort_entries(Entries& entries, bool descending, Budget& budget) {
  // Sorting pointers moves less, and a comparison that throws leaves the entries whole.
  std::vector<Entry*> sorted;
  sorted.reserve(entries.size());
  for (Entry& entry : entries) sorted.push_back(&entry);
  std::stable_sort(sorted.begin(), sorted.end(), [&](const Entry* a, const Entry* b) {
    const std::partial_ordering found = order(a->key, b->key, budget);
    if (found == std::partial_ordering::unordered) fail("cannot sort NaN");
    return descending ? std::is_gt(found) : std::is_lt(found);
  });
  Entries result;
  result.reserve(entries.size());
  for (Entry* entry : sorted) result.push_back(std::move(*entry));
  entries = std::move(result);
}

}  // namespace treadle::jinja
