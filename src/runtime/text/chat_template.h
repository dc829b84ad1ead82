#pragma once

#include <string>
#include <vector>

#include "runtime/text/tokenizer.h"
#include "support/json.h"

namespace treadle::runtime {

struct ChatPrompt {
  std::string text;
  std::vector<Token> tokens;
};

// Renders conversations with a model's own template, as transformers does.
class ChatTemplate {
 public:
  // Throws if the model has no template, or it does not parse.
  explicit ChatTemplate(Tokenizer tokenizer);

  // `request` holds "messages" and perhaps "tools". Text that came from it never becomes a special token.
  ChatPrompt apply(const Json& request, bool add_generation_prompt = true) const;
};

}  // namespace treadle::runtime
