// A JSON schema, compiled so that sampling can be held to it. docs/sampling.md lists the keywords and the limits.
#pragma once

#include <memory>
#include <string>

#include "support/json.h"

namespace treadle::runtime {

struct JsonGrammar;

// Immutable, cheap to copy, and safe to share among threads.
class JsonSchema {
 public:
  // Throws, naming the keyword and its place, if the schema is malformed, asks for what is not enforced, is past a
  // limit, or admits no value. {"type": "object"} is any JSON object.
  explicit JsonSchema(const Json& schema);

  const JsonGrammar& grammar() const { return *grammar_; }

 private:
  std::shared_ptr<const JsonGrammar> grammar_;
};

// A section of free text that may come before the JSON.
struct ReasoningMarks {
  std::string open;   // "<think>": the model may begin with it. Empty if the prompt has opened the section.
  std::string close;  // "</think>". Empty if there is no section.
};

}  // namespace treadle::runtime
