// Puts OpenAI's messages and tools into the form that one model's chat template takes.
#pragma once

#include <map>
#include <string_view>

#include "runtime/text/chat_template.h"
#include "serve/tools.h"

namespace treadle::serve {

// Safe to share among threads.
class ChatDialect {
 public:
  // Throws if the model has no chat template.
  explicit ChatDialect(const runtime::Tokenizer& tokenizer);

  runtime::ChatPrompt render(const Field& request, const Tools& tools) const;

  // A model with no format that we know is taught Hermes's.
  const ToolFormat& format() const { return format_; }
  // Whether the template knows of reasoning.
  bool reasons() const { return reasons_; }
  // The spelling of a marker that is a special token, and so is left out of the engine's text. Otherwise empty.
  std::string_view hidden_marker(runtime::Token token) const;

 private:
  // Templates differ in how they take an earlier call. Each is tried, since a wrong form often fails silently.
  struct CallStyle {
    bool native = false;  // or else calls and their results are written out as text
    bool text_arguments = false;
    bool null_content = false;
  };

  Json read_messages(const Field& messages, const CallStyle& style) const;
  bool shows(const Json& request, const CallStyle& style, std::string_view expected) const;

  runtime::ChatTemplate template_;
  const ToolFormat& format_;
  bool reasons_;
  bool lists_tools_ = false;
  CallStyle style_;
  std::map<runtime::Token, std::string_view> hidden_markers_;
};

}  // namespace treadle::serve
