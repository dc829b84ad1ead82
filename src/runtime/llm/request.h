// What an Engine is asked for, and what it gives back.
#pragma once

#include <climits>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/llm/sampler.h"
#include "runtime/text/json/schema.h"

namespace treadle::runtime {

enum class FinishReason : uint8_t {
  kStop,    // a stop token, a stop string, or the end of the JSON
  kLength,  // max_tokens, or the end of the context
  kCancelled,
};

// "stop", "length" or "cancelled".
std::string_view finish_reason_name(FinishReason reason);

// Valid during the callback.
struct TokenEvent {
  Token token = 0;
  std::string_view text;          // whole UTF-8; often empty, and always so with no tokenizer
  std::span<const float> logits;  // the raw logits that `token` was drawn from, if they were asked for
  // With GenerateOptions::logprobs. They are the model's own, before penalties, temperature and constraints.
  float logprob = 0;
  std::span<const TokenLogprob> top_logprobs;  // likeliest first
};

inline constexpr int kMaxTopLogprobs = 20;

struct GenerateOptions {
  SamplingOptions sampling;
  int max_tokens = INT_MAX;
  std::vector<std::string> stop;  // need a tokenizer
  bool ignore_eos = false;        // a stop token is then a token like any other
  bool want_logits = false;
  // Called for each token of Completion::tokens. Of the engine it may call only submit() and cancel().
  std::function<void(const TokenEvent&)> on_token;
  // Asked before each token, and before each chunk of the prompt. Returning true cancels the request.
  std::function<bool()> interrupted;
  std::optional<int> logprobs;  // asks for each token's, and for those of this many of the likeliest
  // The text is JSON that fits this schema, and whole unless a length or a stop string cuts it. Needs a tokenizer.
  std::optional<JsonSchema> json;
  ReasoningMarks reasoning;  // what may come before that JSON
};

struct Request {
  std::vector<Token> prompt;
  GenerateOptions options;
  // Whether the text continues the prompt, and so keeps a leading space, or is a new one, as a chat's reply is.
  bool continues_prompt = true;
  // Whether to start from what the cache holds of the prompt. A benchmark would not.
  bool reuses_cache = true;
};

struct Usage {
  int64_t prompt_tokens = 0;
  int64_t reused_tokens = 0;  // of the prompt: those that were already in the cache
  int64_t generated_tokens = 0;
  double prefill_seconds = 0;  // from leaving the queue to the first token
  double decode_seconds = 0;   // from the first token to the last
};

struct Completion {
  std::vector<Token> tokens;  // with the stop token, if one ended it
  std::string text;           // the text of all its TokenEvents
  FinishReason finish_reason = FinishReason::kLength;
  Usage usage;
};

}  // namespace treadle::runtime
