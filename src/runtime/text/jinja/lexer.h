#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/jinja/value.h"

namespace treadle::jinja {

struct Lexeme {
  enum class Kind : uint8_t { kData, kBeginPrint, kEndPrint, kBeginTag, kEndTag, kName, kSymbol, kLiteral, kEnd };
  Kind kind;
  int line;
  std::string_view spelling;  // in the source
  Value literal;
};

// Jinja reads every line ending as "\n", and drops one that ends the template.
std::string normalize_newlines(std::string_view source);

// Drops comments, and applies `-`, `+`, trim_blocks and lstrip_blocks. The last lexeme is kEnd.
// `line` follows the work, so that the caller can place an error.
std::vector<Lexeme> tokenize(std::string_view source, int& line);

}  // namespace treadle::jinja
