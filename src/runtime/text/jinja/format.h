// Python's two ways to fill a pattern.
#pragma once

#include "runtime/text/jinja/call.h"

namespace treadle::jinja {

// `pattern % arguments`, where the arguments are a tuple, a dict or one value.
Text format_percent(const Text& pattern, const Value& arguments, Budget& budget);
// `pattern.format(...)`.
Text format_braces(const Text& pattern, const Call& call);

// With `precision` digits, rounded from the exact value. `type` is 'f', 'e' or 'g'.
std::string format_float(double number, char type, int64_t precision);

}  // namespace treadle::jinja
