#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/text/tokenizer.h"
#include "support/json.h"

namespace treadle::runtime {

struct ChatPrompt {
  std::string text;
  std::vector<Token> tokens;
};

// Renders conversations with a model's own template, as transformers does. Cheap to copy, and safe to share among
// threads.
class ChatTemplate {
 public:
  // Throws if the model has no template, or it does not parse.
  explicit ChatTemplate(Tokenizer tokenizer);

  // `request` holds "messages" and perhaps "tools". Text that came from it never becomes a special token.
  // Its other keys, such as "enable_thinking", become variables of the template. No start token is added but the
  // template's own.
  ChatPrompt apply(const Json& request, bool add_generation_prompt = true) const;

 private:
  struct Templates;
  Tokenizer tokenizer_;
  std::shared_ptr<const Templates> templates_;
};

}  // namespace treadle::runtime
