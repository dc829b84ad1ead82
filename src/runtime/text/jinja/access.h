// Looking inside a value: attributes, items, slices and iteration.
#pragma once

#include "runtime/text/jinja/value.h"

namespace treadle::jinja {

// `value.name` prefers a method to a key, and `value[key]` a key to a method. What is missing is undefined.
Value get_attribute(const Value& value, const Text& name, Budget& budget);
Value get_item(const Value& value, const Value& key, Budget& budget);
// Follows a path such as "function.name" or "calls.0", as the `attribute` argument of filters does.
Value get_path(const Value& value, const Value& path, Budget& budget);

// Strings count in characters. A bound may be None.
Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step, Budget& budget);
size_t length(const Value& value, Budget& budget);

bool is_iterable(const Value& value);
// A sequence of what a `for` loop would visit.
Value iterate(const Value& value, Budget& budget);
// A dict's entries, as pairs.
Items pairs_of(const Value& dict);

}  // namespace treadle::jinja
