#include "runtime/llm/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "support/testing.h"

namespace treadle::runtime {
namespace {

std::vector<float> random_logits(int count, uint64_t seed) {
  Random random(seed);
  std::vector<float> logits(count);
  for (float& logit : logits) logit = static_cast<float>(random.next() % 1000000) / 131072 - 4;
  return logits;
}

// Far apart, so that they fall in several of the sampler's blocks.
std::vector<float> spread_out(const std::vector<float>& logits) {
  std::vector<float> wide(logits.size() * 13, -INFINITY);
  for (size_t i = 0; i < logits.size(); ++i) wide[i * 13] = logits[i];
  return wide;
}

// The plain way, with a sort.
std::vector<double> probabilities(const std::vector<float>& logits, const SamplingOptions& options) {
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](int token) { return logits[token]; });
  if (options.top_k > 0 && options.top_k < std::ssize(order)) order.resize(options.top_k);
  const auto weight = [&](int token) { return std::exp((logits[token] - logits[order[0]]) / options.temperature); };
  double total = 0;
  for (const int token : order) total += weight(token);
  std::vector<double> kept(logits.size());
  double sum = 0;
  for (const int token : order) {
    if (sum >= options.top_p * total || weight(token) < options.min_p) break;
    sum += kept[token] = weight(token);
  }
  for (double& probability : kept) probability /= sum;
  return kept;
}

TEST(Sampler, DrawsFromTheFilteredDistribution) {
  constexpr int kDraws = 20000;
  const std::vector<SamplingOptions> cases = {{},
                                              {.temperature = 0.5},
                                              {.top_k = 2},
                                              {.top_k = 5},
                                              {.top_k = 100},
                                              {.temperature = 4, .top_p = 0.1F},
                                              {.top_k = 1000},
                                              {.temperature = 2, .top_p = 0.6F},
                                              {.top_p = 0.95F},
                                              {.min_p = 0.2F},
                                              {.temperature = 3, .top_k = 20, .top_p = 0.8F, .min_p = 0.1F}};
  Sampler sampler;
  Random random(1);
  for (size_t i = 0; i < cases.size(); ++i) {
    const std::vector<float> logits = spread_out(random_logits(61, i));
    std::vector<int> counts(logits.size());
    for (int draw = 0; draw < kDraws; ++draw) ++counts[sampler.sample(logits, cases[i], {}, random)];
    const std::vector<double> expected = probabilities(logits, cases[i]);
    for (size_t token = 0; token < logits.size(); ++token) {
      const double mean = expected[token] * kDraws;
      EXPECT_NEAR(counts[token], mean, mean == 0 ? 0 : 4.5 * std::sqrt(mean) + 2) << "case " << i << " token " << token;
    }
  }
}

std::set<Token> outcomes(const std::vector<float>& logits, const SamplingOptions& options,
                         const std::vector<Token>& history = {}, size_t prompt_size = 0) {
  Sampler sampler;
  Random random(1);
  std::set<Token> seen;
  for (int draw = 0; draw < 200; ++draw) seen.insert(sampler.sample(logits, options, {history, prompt_size}, random));
  return seen;
}

TEST(Sampler, ExtremeOptionsStillGiveAToken) {
  const std::vector<float> logits = {-INFINITY, -3, -1, -1, -2};
  EXPECT_EQ(outcomes(logits, {.temperature = 0}), std::set{2});
  EXPECT_EQ(outcomes(logits, {.temperature = 1e-40F}), std::set{2});
  EXPECT_EQ(outcomes(logits, {.top_k = 1}), std::set{2});
  EXPECT_EQ(outcomes(logits, {.top_p = 0}), std::set{2});
  EXPECT_EQ(outcomes(logits, {.min_p = 1}), (std::set{2, 3}));
  EXPECT_EQ(outcomes(logits, {.temperature = 3e38F}), (std::set{1, 2, 3, 4}));
  EXPECT_EQ(outcomes({5, 5, 5, 5}, {.top_p = 0.5}), (std::set{0, 1}));
}

TEST(Sampler, ThePenaltyAppliesOnceToEachSeenToken) {
  const SamplingOptions options{.repeat_penalty = 2, .temperature = 0};
  EXPECT_EQ(outcomes({4, 3}, options, {0}), std::set{1});
  EXPECT_EQ(outcomes({4, 1.5}, options, {0, 0, 0}), std::set{0});
  EXPECT_EQ(outcomes({-2, -3}, options, {0}), std::set{1});
  EXPECT_FALSE(is_plain_greedy(options));
}

TEST(Sampler, PresenceAndFrequencyCountOnlyTheOutput) {
  const SamplingOptions presence{.temperature = 0, .presence_penalty = 1};
  EXPECT_EQ(outcomes({4, 3.5}, presence, {0}), std::set{1});
  EXPECT_EQ(outcomes({4, 3.5}, presence, {0}, 1), std::set{0});
  EXPECT_EQ(outcomes({4, 2.5}, presence, {0, 0, 0}), std::set{0});
  const SamplingOptions frequency{.temperature = 0, .frequency_penalty = 1};
  EXPECT_EQ(outcomes({4, 2.5}, frequency, {0, 0}), std::set{1});
  EXPECT_EQ(outcomes({4, 2.5}, frequency, {0, 0}, 1), std::set{0});
  EXPECT_FALSE(is_plain_greedy(presence) || is_plain_greedy(frequency));
}

TEST(Sampler, ABiasBansOrForcesAToken) {
  EXPECT_EQ(outcomes({1, 1, 1}, {.logit_bias = {{1, -100}}}), (std::set{0, 2}));
  EXPECT_EQ(outcomes({9, -9, 9}, {.logit_bias = {{1, 100}}}), std::set{1});
}

TEST(Sampler, BrokenLogitsAreAnError) {
  for (const float temperature : {0.0F, 1.0F}) {
    for (const float broken : {NAN, -NAN, INFINITY}) {
      std::vector<float> logits = random_logits(100, 1);
      logits[37] = broken;
      EXPECT_ERROR(outcomes(logits, {.temperature = temperature}), "NaN or infinite");
    }
    EXPECT_ERROR(outcomes({-INFINITY, -INFINITY}, {.temperature = temperature}), "NaN or infinite");
  }
}

// If this changes, every user's seeded output has changed.
TEST(Sampler, ASeedGivesTheSameTokensEverywhere) {
  EXPECT_EQ(Random(0).next(), 0xE220A8397B1DCDAF);
  const std::vector<float> logits = random_logits(128256, 7);
  Sampler sampler;
  Random random(42);
  std::vector<Token> tokens(4);
  for (Token& token : tokens) token = sampler.sample(logits, {.temperature = 0.7F, .top_p = 0.9F}, {}, random);
  EXPECT_EQ(tokens, (std::vector{95186, 20331, 35733, 44275}));
}

TEST(Sampler, NamesAnOptionOutOfRange) {
  EXPECT_ERROR(check_sampling({.repeat_penalty = 0}), "repeat-penalty is 0");
  EXPECT_ERROR(check_sampling({.temperature = NAN}), "temperature is nan");
  EXPECT_ERROR(check_sampling({.top_k = -1}), "top-k is -1");
  EXPECT_ERROR(check_sampling({.min_p = 2}), "min-p is 2");
  EXPECT_ERROR(check_sampling({.presence_penalty = 3}), "presence-penalty is 3");
  EXPECT_ERROR(check_sampling({.logit_bias = {{0, NAN}}}), "logit bias is nan");
}

}  // namespace
}  // namespace treadle::runtime
