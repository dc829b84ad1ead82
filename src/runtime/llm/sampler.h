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

struct History {
  std::span<const Token> tokens;  // the prompt, then the output
  size_t prompt_size = 0;
};

// Holds only scratch space, so one serves any number of requests.
class Sampler {
 public:
  // Stands for the logarithm of 0, which JSON cannot hold.
  static constexpr float kLeastLogprob = -9999;

  // After this, nothing allocates.
  void reserve(size_t vocabulary);
  // `allowed`, unless empty, has a 0 for each token that may not be drawn. Throws if a logit is NaN, or the largest
  // is infinite.
  Token sample(std::span<const float> logits, const SamplingOptions& options, const History& history, Random& random,
               std::span<const uint8_t> allowed = {});
  // Returns the token's, and fills `top` with the likeliest tokens.
  float logprobs(std::span<const float> logits, Token token, std::span<TokenLogprob> top);

 private:
  struct Candidate {
    float score = 0;
    Token token = 0;

    // Likelier ones come first.
    bool operator<(const Candidate& other) const {
      return score != other.score ? score > other.score : token < other.token;
    }
  };

  std::span<const float> adjust(std::span<const float> logits, const SamplingOptions& options, const History& history,
                                std::span<const uint8_t> allowed);
  // Returns the largest. The two functions after it need the peaks.
  float find_peaks(std::span<const float> scores);
  // Fewer if fewer are finite, and otherwise with the least of them last.
  std::span<Candidate> largest_scores(std::span<const float> scores, size_t count);
  // These two return the total weight.
  int64_t weigh(std::span<const float> scores, float largest, float temperature, float least_score);
  int64_t keep_heavier(int32_t weight, size_t ties_before);
  Token draw(int64_t total, Random& random) const;

  std::vector<float> adjusted_;
  std::vector<Candidate> candidates_;
  std::vector<float> peaks_;      // of each block's scores
  std::vector<int64_t> sums_;     // of each block's weights
  std::vector<int32_t> weights_;  // stale in a block whose sum is 0
};

}  // namespace treadle::runtime
