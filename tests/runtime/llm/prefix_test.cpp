#include <algorithm>

#include "runtime/llm/toy_fixture.h"

namespace treadle::runtime {
namespace {

class PrefixTest : public ToyFixture {
 protected:
  int64_t reused(const std::vector<Token>& prompt, int count = 1) {
    const Completion completion = engine->generate({prompt, greedy(count)});
    EXPECT_EQ(completion.tokens, toy::greedy_after(prompt, count));
    EXPECT_TRUE(all_pages_free());
    return completion.usage.reused_tokens;
  }
};

TEST_F(PrefixTest, ALaterRequestStartsFromTheCommonPages) {
  load();
  std::vector<Token> prompt = toy::prompt(30);
  EXPECT_EQ(reused(prompt), 0);
  EXPECT_EQ(engine->stats().cached_pages, 8);
  EXPECT_EQ(reused(prompt), 29);
  prompt[13] = 'Z';
  EXPECT_EQ(reused(prompt), 12);
  EXPECT_EQ(reused(toy::prompt(30)), 29);
  EXPECT_EQ(engine->generate({.prompt = prompt, .options = greedy(1), .reuses_cache = false}).usage.reused_tokens, 0);
  EXPECT_EQ(engine->stats().prompt_tokens, 150);
  EXPECT_EQ(engine->stats().reused_tokens, 70);
}

TEST_F(PrefixTest, EqualPagesAfterDifferentOnesAreNotShared) {
  load();
  std::vector<Token> prompt = toy::prompt(30);
  reused(prompt);
  prompt[0] = 'Z';
  EXPECT_EQ(reused(prompt), 0);
}

TEST_F(PrefixTest, TheLeastRecentlyUsedGoesFirstAndFromItsEnd) {
  load({.context = 64});
  reused(toy::prompt(25, 1));
  reused(toy::prompt(25, 2));
  reused(toy::prompt(25, 1));
  reused(toy::prompt(20, 3));  // 5 pages, of which 2 were blank
  EXPECT_EQ(reused(toy::prompt(25, 1)), 24);
  EXPECT_EQ(reused(toy::prompt(25, 2)), 16);
}

TEST_F(PrefixTest, ChoicesOfOnePromptComputeAndHoldItOnce) {
  load({.context = 130});
  watch();
  std::vector<RequestId> ids;
  for (int i = 0; i < 4; ++i) ids.push_back(engine->submit({toy::prompt(100), greedy(10)}));
  drain();
  int64_t computed = 0;
  for (const RequestId id : ids) {
    const Completion completion = engine->take(id);
    EXPECT_EQ(completion.tokens, toy::greedy_after(toy::prompt(100), 10));
    computed += 100 - completion.usage.reused_tokens;
  }
  EXPECT_LE(computed, 100 + 3 * toy::kPageTokens);
  EXPECT_GT(std::ranges::max(batches), 1);  // though the cache has no room for the prompt twice
}

TEST_F(PrefixTest, WhereUnusedPagesTakeNoMemoryFewAreKept) {
  toy::FakeDevice cpu(DeviceKind::kCpu);
  Model lazy(cpu, blueprint.write(folder.path()), {.context = 40, .cache_tokens = 4000});
  Engine own(lazy, {});
  for (int i = 0; i < 50; ++i) own.generate({toy::prompt(12, i), greedy(1)});
  EXPECT_EQ(own.stats().pages, 1000);
  EXPECT_GE(own.stats().cached_pages, 10);
  EXPECT_LE(own.stats().cached_pages, 14);
}

}  // namespace
}  // namespace treadle::runtime
