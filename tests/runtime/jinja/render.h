#pragma once

#include <string>
#include <string_view>

#include "runtime/text/jinja/template.h"
#include "support/text.h"

namespace treadle::jinja {

inline std::string render(std::string_view source, const Value& variables = Value::dict({})) {
  return std::string(Template(source, "test.jinja").render(variables).view());
}

}  // namespace treadle::jinja
