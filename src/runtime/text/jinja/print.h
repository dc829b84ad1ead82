// Values as text: Python's str, repr and json.dumps.
#pragma once

#include <optional>

#include "runtime/text/jinja/value.h"

namespace treadle::jinja {

Text to_text(const Value& value, Budget& budget);
Text to_repr(const Value& value, Budget& budget);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;  // none keeps everything on one line
  Text item_separator;
  Text key_separator;
};

Text to_json(const Value& value, const JsonStyle& style, Budget& budget);

}  // namespace treadle::jinja
