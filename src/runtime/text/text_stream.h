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
  // Whether a stop string has appeared. Nothing from it onwards is ever returned.
  bool stopped() const;

 private:
  std::string release(bool at_end);

  Tokenizer tokenizer_;
  std::vector<std::string> stop_strings_;
  std::string held_;     // whole characters that may begin a stop string
  std::string partial_;  // the first bytes of the character after them
  bool started_ = false;
  bool stopped_ = false;
};

}  // namespace treadle::runtime
