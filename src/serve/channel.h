// Carries one request's tokens from the engine to the thread that reads them.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <variant>
#include <vector>

#include "runtime/llm/request.h"
#include "serve/api_error.h"

namespace treadle::serve {

struct NewToken {
  runtime::Token token = 0;
  std::string text;
  float logprob = 0;
  std::vector<runtime::TokenLogprob> top_logprobs;
};

struct ChoiceEnd {
  runtime::FinishReason reason = runtime::FinishReason::kStop;
  runtime::Usage usage;
};

struct Event {
  int choice = 0;
  std::variant<NewToken, ChoiceEnd, ApiError> what;
};

class Channel {
 public:
  // Unless it `streams`, the reader is not woken for a mere token.
  explicit Channel(bool streams) : streams_(streams) {}

  void send(Event event);
  // All that has been sent. Waits up to `timeout` to be woken, unless the channel is cancelled.
  std::vector<Event> receive(std::chrono::milliseconds timeout);
  void set_listener(std::function<void()> listener);

  void cancel();
  bool cancelled() const { return cancelled_; }

 private:
  void wake(std::unique_lock<std::mutex> lock);

  const bool streams_;
  std::atomic<bool> cancelled_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Event> events_;
  bool woken_ = false;
  std::function<void()> listener_;
};

}  // namespace treadle::serve
