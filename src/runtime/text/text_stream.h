#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/text/tokenizer.h"

namespace treadle::runtime {

// Turns generated tokens into text that is safe to show: whole UTF-8, and never any part of a stop string.
class TextStream {
 public:
  // The text continues `before`, which decides whether a leading space is kept. Pass none to start a new text.
  TextStream(Tokenizer tokenizer, std::span<const Token> before, std::vector<std::string> stop_strings);

  // The text that `token` makes certain; often empty.
  std::string push(Token token);
  // The text held back so far.
  std::string finish();
  bool stopped() const;
};

}  // namespace treadle::runtime
