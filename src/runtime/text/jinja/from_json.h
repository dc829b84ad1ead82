#pragma once

#include "runtime/text/jinja/value.h"
#include "support/json.h"

namespace treadle::jinja {

// Marks every string, keys included, as the request's. An integer past 64 signed bits becomes a float.
Value from_json(const Json& json);

}  // namespace treadle::jinja
