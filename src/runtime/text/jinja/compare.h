// Equality, order and membership, as in Python. Where text came from makes no difference to them.
#pragma once

#include <compare>

#include "runtime/text/jinja/value.h"

namespace treadle::jinja {

bool equal(const Value& a, const Value& b, Budget& budget);
// Throws for types that have no order.
std::partial_ordering order(const Value& a, const Value& b, Budget& budget);
bool contains(const Value& container, const Value& item, Budget& budget);

// Null if the key is absent.
const Value* find_entry(std::span<const Entry> entries, const Value& key, Budget& budget);
const Value* find_entry(std::span<const Entry> entries, std::string_view key, Budget& budget);
void set_entry(Entries& entries, const Value& key, Value value, Budget& budget);

// Sorts by key, keeping the order of equals.
void sort_entries(Entries& entries, bool descending, Budget& budget);

}  // namespace treadle::jinja
