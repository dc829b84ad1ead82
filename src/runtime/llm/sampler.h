// Draws a token from logits. The same logits, options and seed give the same token on every machine.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "runtime/manifest.h"
#include "runtime/text/tokenizer.h"

namespace treadle::runtime {

struct LogitBias {
  Token token = 0;
  float bias = 0;
};

// Each default changes nothing. Penalties and biases come first, and then the rest in this order, as in transformers.
struct SamplingOptions {
  float repeat_penalty = 1;  // on every token of the prompt and of the output so far
  float temperature = 1;     // 0 is greedy
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
  std::optional<uint64_t> seed;  // none: a new one for each request
  float presence_penalty = 0;    // taken from each token that the output holds
  float frequency_penalty = 0;   // the same, for each time that it does
  std::vector<LogitBias> logit_bias;
};

struct TokenLogprob {
  Token token = 0;
  float logprob = 0;
};

// What the model's publisher advises, with a temperature of 0.7 if there is no advice on that.
SamplingOptions advised_sampling(const LanguageModel& model);
// Throws, naming the option, if one is out of range.
void check_sampling(const SamplingOptions& options);
// Whether the token is always the first largest raw logit, which the device can find.
bool is_plain_greedy(const SamplingOptions& options);

[[noreturn]] void fail_on_broken_logits();

// SplitMix64. The standard library's distributions differ between vendors.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}
  uint64_t next();

 private:
  uint64_t state_;
};

// Holds only scratch space, so one serves any number of requests.
class Sampler {
 public:
  // Throws if a logit is NaN, or the largest is infinite.
  Token sample(std::span<const float> logits, const SamplingOptions& options, std::span<const Token> history,
               Random& random);

 private:
  std::span<const float> penalize(std::span<const float> logits, float penalty, std::span<const Token> history);
  float kth_largest(std::span<const float> scores, int k);
  void keep_nucleus(float top_p);

  std::vector<float> penalized_;
  std::vector<float> heap_;
  std::vector<int32_t> weights_;
  std::vector<uint64_t> ranks_;
};

}  // namespace treadle::runtime
