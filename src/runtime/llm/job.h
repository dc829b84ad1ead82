// A request inside an Engine: its tokens so far, their text, and when it ends.
#pragma once

#include <chrono>
#include <exception>
#include <optional>
#include <span>
#include <vector>

#include "runtime/llm/model.h"
#include "runtime/llm/request.h"
#include "runtime/text/text_stream.h"

namespace treadle::runtime {

struct Job {
  enum class State : uint8_t { kQueued, kRunning, kFinished };
  using Clock = std::chrono::steady_clock;

  Job(Request request, Model& model, const std::optional<Tokenizer>& tokenizer);

  int length() const { return static_cast<int>(tokens.size()); }
  // The tokens that the cache does not hold yet.
  std::span<const Token> pending() const { return std::span(tokens).subspan(sequence.length()); }
  Readback readback() const;

  void start();
  // Records a generated token and tells the callback. Returns why the request ends there, if it does.
  std::optional<FinishReason> append(Token token, bool is_stop_token, std::span<const float> logits);

  GenerateOptions options;
  ConversationId conversation;
  std::vector<Token> tokens;  // the prompt, then the output
  int max_length;
  Sequence sequence;
  Random random;
  std::optional<TextStream> stream;
  State state = State::kQueued;
  std::optional<Clock::time_point> started;
  Completion completion;
  std::exception_ptr error;
};

}  // namespace treadle::runtime
