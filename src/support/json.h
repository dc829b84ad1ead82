// Only declares Json. A source file that looks inside one also includes <nlohmann/json.hpp>.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "support/files.h"

namespace treadle {

// Keeps keys in order, as chat templates need. Lookup is linear: use nlohmann::json for large objects.
using Json = nlohmann::ordered_json;

// `source` names the text in errors. Nesting deeper than 256 is refused.
Json parse_json(std::string_view text, std::string_view source);
Json read_json(const Path& path);

}  // namespace treadle
