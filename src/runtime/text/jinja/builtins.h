// Everything that a template can call. None of it reaches a file, the network or the environment.
#pragma once

#include <string_view>

#include "runtime/text/jinja/call.h"

namespace treadle::jinja {

// Each gives null if there is none of that name.
Builtin find_string_method(std::string_view name);
Builtin find_sequence_method(std::string_view name);
Builtin find_dict_method(std::string_view name);
Builtin find_scalar_filter(std::string_view name);
Builtin find_sequence_filter(std::string_view name);
Builtin find_test(std::string_view name);
// A global function ignores `self`. The renderer adds `namespace`, whose results it must own.
Builtin find_global(std::string_view name);

Builtin find_filter(std::string_view name);
// These throw if there is none of that name.
Value apply_filter(std::string_view name, const Value& value, const Call& call);
bool apply_test(std::string_view name, const Value& value, const Call& call);

// The methods of a dict that would change it. The sandbox hides them, and with them any key of the same name.
bool is_mutating_dict_method(std::string_view name);
// The entries of Python's dict(...).
Entries dict_from_arguments(const Call& call);

}  // namespace treadle::jinja
