#include "tune/search.h"

#include <gtest/gtest.h>

#include <cmath>
#include <set>

namespace treadle::tune {
namespace {

std::vector<schedule::Choice> space() {
  std::vector<schedule::Choice> choices;
  for (const char* name : {"a", "b", "c", "d", "e"}) choices.push_back({name, {1, 2, 4, 8, 16, 32}, 4});
  return choices;
}

// A bowl whose floor is at a = 16, b = 2 and c = a / 2. The other two decisions matter little.
double seconds(const Decisions& decisions) {
  const auto at = [&](const char* name) { return std::log2(decisions.contains(name) ? decisions.at(name) : 4); };
  return 1 + 0.1 * std::pow(at("a") - 4, 2) + 0.1 * std::pow(at("b") - 1, 2) +
         0.05 * std::pow(at("c") - at("a") + 1, 2) + 0.01 * std::abs(at("d") - at("e"));
}

double best_after(int rounds, const Experiment& experiment) {
  Search search(space(), experiment);
  for (int round = 0; round < rounds; ++round) {
    for (const Decisions& decisions : search.propose(6))
      search.observe(decisions, "", seconds(decisions) / seconds({}));
  }
  return seconds(search.leaders().front().decisions);
}

TEST(Search, BeatsRandomDrawsAtEqualTrials) {
  double guided = 0;
  double random = 0;
  for (int seed = 0; seed < 5; ++seed) {
    guided += best_after(7, {.seed = seed}) / 5;
    random += best_after(7, {.random = true, .seed = seed}) / 5;
  }
  EXPECT_LT(guided, 1.04);
  EXPECT_LT(guided, random - 0.03);
}

TEST(Search, ClimbsFromAPoorStartPastTheDefault) {
  EXPECT_LT(best_after(7, {.start = {{"a", 1}, {"b", 32}, {"c", 32}, {"d", 1}, {"e", 32}}}), seconds({}));
}

TEST(Search, ProposesSuggestionsFirstAndNothingTwice) {
  Search search({{"a", {1, 2, 4}, 2}, {"b", {0, 1}, 0}}, {});
  search.suggest_if_it_fits({{"a", 3}});
  search.suggest_if_it_fits({{"a", 4}, {"b", 1}});
  std::vector<Decisions> all;
  for (int round = 0; round < 20; ++round) {
    for (const Decisions& decisions : search.propose(1)) {
      all.push_back(decisions);
      search.observe(decisions, "", 1.1);
    }
  }
  EXPECT_EQ(all.front(), (Decisions{{"a", 4}, {"b", 1}}));
  EXPECT_GE(all.size(), 5U);
  EXPECT_EQ(std::set(all.begin(), all.end()).size(), all.size());
  EXPECT_EQ(search.promise(), 0);
}

TEST(Search, TrustsRepeatedTimesAndNeverARejectedCandidate) {
  Search search(space(), {});
  search.observe({{"a", 1}}, "", 0.89);
  for (int run = 0; run < 3; ++run) search.observe({{"a", 2}}, "", 0.9);
  search.observe({{"a", 8}}, "", 0.1);
  search.reject({{"a", 8}});
  const std::vector<Leader> leaders = search.leaders();
  ASSERT_EQ(leaders.size(), 2U);
  EXPECT_EQ(leaders[0].decisions, (Decisions{{"a", 2}}));
}

TEST(CostModel, FollowsItsPriorOnlyWhileMeasurementsAgree) {
  EXPECT_LT(CostModel({}).predict({9}, -0.4).mean, -0.1);
  const CostModel misled({{{0}, 0.4, -0.2}, {{3}, -0.4, 0.2}});
  EXPECT_NEAR(misled.predict({9}, -0.4).mean, 0, 0.01);
  EXPECT_NEAR(misled.predict({0}, 0.4).mean, -0.2, 0.02);
  EXPECT_LT(misled.predict({0}, 0).deviation, misled.predict({9}, 0).deviation / 3);
}

}  // namespace
}  // namespace treadle::tune
