// Splits a model's text, as it comes, into reasoning, the answer and calls of tools. The result does not depend on how
// the text is cut. A call is given whole, and one that is malformed or unfinished stays in the answer as text.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "serve/tool_format.h"

namespace treadle::serve {

struct ToolCall {
  std::string name;
  std::string arguments;  // JSON

  bool operator==(const ToolCall&) const = default;
};

struct Message {
  std::string reasoning;
  std::string content;
  std::vector<ToolCall> calls;
};

// What the prompt leads a model to write.
struct MessageSyntax {
  bool starts_in_reasoning = false;
  const ToolFormat* format = nullptr;  // null: no calls are looked for
  bool bare_calls = false;             // as ToolFormat::bare
  bool one_call = false;               // later ones are dropped
  std::vector<std::string> tools;      // only these names make a bare object a call
};

class MessageParser {
 public:
  // `syntax` outlives it.
  explicit MessageParser(const MessageSyntax& syntax) : syntax_(syntax) {}

  // Both append to `message` what has become certain.
  void push(std::string_view text, Message& message);
  void finish(Message& message);

 private:
  enum class State : uint8_t { kStart, kReasoning, kBeforeAnswer, kAnswer, kCall, kAfterCall };

  // Each takes what it can of the pending text, and returns false if it needs more.
  bool read_start();
  bool read_reasoning(Message& message);
  bool read_before_answer();
  bool read_answer(Message& message);
  bool read_call(Message& message);
  bool read_after_call();

  void advance(Message& message);
  // Moves the text before the first of `markers` to `into`, but for white space at its end. True if one is there.
  bool read_until(std::span<const std::string_view> markers, std::string& into);
  // Holds the white space at the front of the pending text. False if nothing follows it.
  bool hold_space();
  bool may_become(std::string_view marker) const;
  void begin_call();
  std::optional<ToolCall> parse_call() const;

  const MessageSyntax& syntax_;
  State state_ = State::kStart;
  std::string pending_;
  std::string space_;  // held back until it is known not to border on a marker
  bool reasoned_ = false;
  bool called_ = false;
  bool at_end_ = false;

  // The scan of a call, which starts at the front of pending_.
  struct Scan {
    size_t at = 0;
    size_t object = 0;  // where its JSON starts
    int depth = 0;
    bool quoted = false;
    bool escaped = false;
  } scan_;
};

}  // namespace treadle::serve
