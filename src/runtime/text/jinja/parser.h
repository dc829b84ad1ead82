#pragma once

#include <string_view>

#include "runtime/text/jinja/syntax.h"

namespace treadle::jinja {

// The result does not refer to `source`. `line` follows the work, so that the caller can place an error.
Body parse(std::string_view source, int& line);

}  // namespace treadle::jinja
