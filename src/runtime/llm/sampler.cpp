// Probabilities become integer weights, so sums are exact in any order, and each filter zeroes some of them. Nothing
// is sorted, and the passes over the whole vocabulary are written so that they vectorize.
#include "runtime/llm/sampler.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "support/error.h"

namespace treadle::runtime {
namespace {

constexpr float kDefaultTemperature = 0.7F;
// Below this only ties differ from greedy, and dividing by it could overflow.
constexpr float kLeastTemperature = 1e-6F;
constexpr int kWeightBits = 30;  // the likeliest token weighs 2^30

bool is_greedy(const SamplingOptions& options) { return options.temperature < kLeastTemperature || options.top_k == 1; }

// Turns a float's bits into an integer of the same order, and back.
int32_t ordered(int32_t bits) { return bits ^ ((bits >> 31) & INT32_MAX); }

float checked_largest(std::span<const float> scores) {
  int32_t largest = INT32_MIN;
  int32_t largest_magnitude = 0;
  for (const float score : scores) {
    const auto bits = std::bit_cast<int32_t>(score);
    largest = std::max(largest, ordered(bits));
    largest_magnitude = std::max(largest_magnitude, bits & INT32_MAX);
  }
  const auto value = std::bit_cast<float>(ordered(largest));
  if (std::isnan(std::bit_cast<float>(largest_magnitude)) || !std::isfinite(value)) fail_on_broken_logits();
  return value;
}

// 2^(30 + x) for x <= 0, to within 3e-6. libm's exp differs in its last bits from one system to the next.
int32_t weight_of(float x) {
  const float exponent = (x > -32.0F ? x : -32.0F) + kWeightBits;
  const int32_t whole = static_cast<int32_t>(exponent + 2.5F) - 2;
  const float f = exponent - static_cast<float>(whole);
  const float power =
      1 + f * (0.69314718F + f * (0.24022651F + f * (0.05550411F + f * (0.00961813F + f * 0.00133336F))));
  return static_cast<int32_t>(power * std::bit_cast<float>((whole + 127) << 23));
}

// Orders tokens by weight, and equal ones by lowest id.
uint64_t rank_of(int32_t weight, size_t token) { return static_cast<uint64_t>(weight) << 32U | (UINT32_MAX - token); }
int64_t weight_in(uint64_t rank) { return static_cast<int64_t>(rank >> 32U); }

int64_t sum(std::span<const int32_t> weights) { return std::accumulate(weights.begin(), weights.end(), int64_t{0}); }

}  // namespace

SamplingOptions advised_sampling(const LanguageModel& model) {
  return {.repeat_penalty = model.repeat_penalty.value_or(1),
          .temperature = model.temperature.value_or(kDefaultTemperature),
          .top_k = std::max(model.top_k.value_or(0), 0),
          .top_p = model.top_p.value_or(1)};
}

void check_sampling(const SamplingOptions& options) {
  const auto check = [](std::string_view name, auto value, bool valid, std::string_view range) {
    if (!valid) fail(name, " is ", value, "; it must be ", range);
  };
  const auto& [penalty, temperature, top_k, top_p, min_p, seed, presence, frequency, biases] = options;
  check("repeat-penalty", penalty, penalty > 0 && penalty <= FLT_MAX, "above 0");
  check("temperature", temperature, temperature >= 0 && temperature <= FLT_MAX, "0 or more");
  check("top-k", top_k, top_k >= 0, "0 or more");
  check("top-p", top_p, top_p >= 0 && top_p <= 1, "from 0 to 1");
  check("min-p", min_p, min_p >= 0 && min_p <= 1, "from 0 to 1");
}

bool is_plain_greedy(const SamplingOptions& options) { return is_greedy(options) && options.repeat_penalty == 1; }

void fail_on_broken_logits() {
  fail(
      "the model's logits are NaN or infinite: its weights are damaged or its values overflow; "
      "check the files, or try --quantization f32");
}

uint64_t Random::next() {
  uint64_t bits = state_ += 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31U);
}

std::span<const float> Sampler::penalize(std::span<const float> logits, float penalty, std::span<const Token> history) {
  if (penalty == 1) return logits;
  penalized_.assign(logits.begin(), logits.end());
  for (const Token token : history) {
    penalized_[token] = logits[token] > 0 ? logits[token] / penalty : logits[token] * penalty;
  }
  return penalized_;
}

float Sampler::kth_largest(std::span<const float> scores, int k) {
  heap_.assign(scores.begin(), scores.begin() + k);
  std::ranges::make_heap(heap_, std::greater{});
  for (const float score : scores.subspan(k)) {
    if (score <= heap_.front()) continue;
    std::ranges::pop_heap(heap_, std::greater{});
    heap_.back() = score;
    std::ranges::push_heap(heap_, std::greater{});
  }
  return heap_.front();
}

void Sampler::keep_nucleus(float top_p) {
  const int64_t total = sum(weights_);
  int64_t wanted = std::max<int64_t>(std::llround(static_cast<double>(total) * top_p), 1);
  // Tokens lighter than this cannot, all together, make up the weight that is left out. They are most of them.
  const int64_t negligible = (total - wanted) / std::ssize(weights_);
  ranks_.clear();
  ranks_.reserve(weights_.size());
  for (size_t token = 0; token < weights_.size(); ++token) {
    if (weights_[token] > negligible) ranks_.push_back(rank_of(weights_[token], token));
  }

  // Halves the range that holds the nucleus's last token.
  std::span<uint64_t> range = ranks_;
  while (range.size() > 1) {
    const std::span<uint64_t> heavier = range.first(range.size() / 2);
    std::ranges::nth_element(range, range.begin() + std::ssize(heavier), std::greater{});
    int64_t weight = 0;
    for (const uint64_t rank : heavier) weight += weight_in(rank);
    if (weight >= wanted) {
      range = heavier;
    } else {
      wanted -= weight;
      range = range.subspan(heavier.size());
    }
  }
  const uint64_t last = range.front();
  std::ranges::fill(weights_, 0);
  for (const uint64_t rank : ranks_) {
    if (rank >= last) weights_[UINT32_MAX - static_cast<uint32_t>(rank)] = static_cast<int32_t>(weight_in(rank));
  }
}

Token Sampler::sample(std::span<const float> logits, const SamplingOptions& options, std::span<const Token> history,
                      Random& random) {
  const std::span<const float> scores = penalize(logits, options.repeat_penalty, history);
  const float largest = checked_largest(scores);
  if (is_greedy(options)) return static_cast<Token>(std::ranges::find(scores, largest) - scores.begin());

  // As in transformers, tokens that tie with the k-th stay.
  const bool limited = options.top_k > 0 && options.top_k < std::ssize(scores);
  const float least_score = limited ? kth_largest(scores, options.top_k) : -FLT_MAX;
  const float scale = 1.44269504F / options.temperature;
  weights_.resize(scores.size());
  std::ranges::transform(scores, weights_.begin(), [=](float score) {
    const int32_t weight = weight_of((score - largest) * scale);
    return score >= least_score ? weight : 0;
  });
  if (options.top_p < 1) keep_nucleus(options.top_p);
  if (options.min_p > 0) {
    const auto least_weight = static_cast<int32_t>(std::ldexp(options.min_p, kWeightBits));
    for (int32_t& weight : weights_) weight = weight >= least_weight ? weight : 0;
  }

  // Scaling the draw, unlike taking a remainder, lets logits that differ by rounding nearly always give one token.
  const auto total = static_cast<__uint128_t>(sum(weights_));
  auto remaining = static_cast<int64_t>(total * random.next() >> 64U);
  Token token = 0;
  while ((remaining -= weights_[token]) >= 0) ++token;
  return token;
}

}  // namespace treadle::runtime
