#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <new>
#include <nlohmann/json.hpp>

#include "runtime/llm/chat.h"
#include "runtime/llm/toy_fixture.h"

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace treadle::runtime {
namespace {

using EngineTest = ToyFixture;

std::string spell(std::span<const Token> tokens) { return {tokens.begin(), tokens.end()}; }

TEST_F(EngineTest, GeneratesWithNoTokenizer) {
  load();
  const Completion completion = engine->generate({toy::prompt(7), greedy(40)});
  EXPECT_EQ(completion.tokens, toy::greedy_after(toy::prompt(7), 40));
  EXPECT_EQ(completion.finish_reason, FinishReason::kLength);
  EXPECT_EQ(completion.text, "");
  EXPECT_EQ(completion.usage.prompt_tokens, 7);
  EXPECT_EQ(completion.usage.generated_tokens, 40);
  EXPECT_TRUE(all_pages_free());
  EXPECT_EQ(engine->generate({toy::prompt(1), greedy(3)}).tokens, toy::greedy_after(toy::prompt(1), 3));
  EXPECT_TRUE(engine->generate({toy::prompt(7), greedy(0)}).tokens.empty());
}

TEST_F(EngineTest, GivesTheRawLogitsOfEachToken) {
  load();
  std::vector<Token> tokens = toy::prompt(5);
  GenerateOptions options{.sampling = {.repeat_penalty = 2, .top_k = 5}, .max_tokens = 20, .want_logits = true};
  options.on_token = [&](const TokenEvent& event) {
    EXPECT_EQ(copy_of(event.logits), toy::logits_after(tokens));
    tokens.push_back(event.token);
  };
  engine->generate({tokens, options});
  EXPECT_EQ(tokens.size(), 25);
}

TEST_F(EngineTest, AStopTokenEndsTheTextUnlessIgnored) {
  const std::vector<Token> expected = toy::greedy_after(toy::prompt(5), 30);
  const size_t stop = std::ranges::find(expected, expected[9]) - expected.begin();
  blueprint.manifest.model.stop_tokens = {expected[stop]};
  load({}, toy::tokenizer());
  GenerateOptions options = greedy(30);
  const Completion completion = engine->generate({toy::prompt(5), options});
  EXPECT_EQ(completion.finish_reason, FinishReason::kStop);
  EXPECT_EQ(completion.tokens.size(), stop + 1);
  EXPECT_EQ(completion.text, spell(expected).substr(0, stop));
  options.ignore_eos = true;
  EXPECT_EQ(engine->generate({toy::prompt(5), options}).text, spell(expected));
}

TEST_F(EngineTest, AStopStringNeverLeaksAndHeldTextIsNotLost) {
  load({}, toy::tokenizer());
  const std::string text = spell(toy::greedy_after(toy::prompt(5), 30));
  std::string streamed;
  GenerateOptions options = greedy(30);
  options.on_token = [&](const TokenEvent& event) { streamed += event.text; };
  options.stop = {text.substr(10, 4)};
  EXPECT_EQ(engine->generate({toy::prompt(5), options}).finish_reason, FinishReason::kStop);
  EXPECT_EQ(streamed, text.substr(0, 10));
  streamed.clear();
  options.stop = {text.substr(27) + "!"};
  EXPECT_EQ(engine->generate({toy::prompt(5), options}).finish_reason, FinishReason::kLength);
  EXPECT_EQ(streamed, text);
}

TEST_F(EngineTest, MoreRequestsThanTheCacheHoldsAllFinishAsTheyWouldAlone) {
  load({.context = 100});
  std::vector<Request> requests;
  std::vector<std::vector<Token>> alone;
  for (int i = 0; i < 24; ++i) {
    GenerateOptions options = greedy(10 + i * 7 % 50);
    if (i % 3 == 0) options.sampling = {.repeat_penalty = 1.2F, .temperature = 2, .top_p = 0.9F, .seed = i};
    requests.push_back({toy::prompt(1 + i * 11 % 40, i), options});
    alone.push_back(engine->generate(requests.back()).tokens);
  }
  watch();
  std::vector<RequestId> ids;
  std::vector<std::vector<Token>> streamed(requests.size());
  for (size_t i = 0; i < requests.size(); ++i) {
    requests[i].options.on_token = [&streamed, i](const TokenEvent& event) { streamed[i].push_back(event.token); };
    ids.push_back(engine->submit(requests[i]));
  }
  drain();
  for (size_t i = 0; i < ids.size(); ++i) EXPECT_EQ(engine->take(ids[i]).tokens, alone[i]) << i;
  EXPECT_EQ(streamed, alone);
  EXPECT_GT(engine->stats().preemptions, 0);
  EXPECT_EQ(std::ranges::max(batches), toy::kMaxBatch);
  EXPECT_TRUE(all_pages_free());
}

TEST_F(EngineTest, ALongPromptDoesNotStallOthers) {
  load({.sequences = 2});
  const RequestId first = engine->submit({toy::prompt(16), greedy(50)});
  engine->step();
  const RequestId second = engine->submit({toy::prompt(200, 2), greedy(5)});
  watch();
  for (int i = 0; i < 3; ++i) engine->step();
  EXPECT_EQ(chunks, (std::vector{32, 32, 32}));
  EXPECT_EQ(batches, (std::vector{1, 1, 1}));
  drain();
  EXPECT_EQ(engine->take(first).tokens, toy::greedy_after(toy::prompt(16), 50));
  EXPECT_EQ(engine->take(second).tokens, toy::greedy_after(toy::prompt(200, 2), 5));
}

TEST_F(EngineTest, CancellingStopsAtOnceAndFreesPages) {
  load({.sequences = 2});
  RequestId victim{};
  int seen = 0;
  GenerateOptions options = greedy(6);
  options.on_token = [&](const TokenEvent&) {
    if (++seen == 4) engine->cancel(victim);
  };
  const RequestId survivor = engine->submit({toy::prompt(3), options});
  victim = engine->submit({toy::prompt(4, 2), greedy(100)});
  EXPECT_ERROR(engine->take(victim), "has not finished");
  drain();
  const Completion cancelled = engine->take(victim);
  EXPECT_EQ(cancelled.finish_reason, FinishReason::kCancelled);
  EXPECT_EQ(cancelled.tokens, toy::greedy_after(toy::prompt(4, 2), 3));
  EXPECT_EQ(engine->take(survivor).tokens, toy::greedy_after(toy::prompt(3), 6));
  EXPECT_TRUE(all_pages_free());
}

TEST_F(EngineTest, NanLogitsFailOnlyTheirOwnRequest) {
  load({.sequences = 2});
  for (const float temperature : {0.0F, 1.0F}) {
    const RequestId good = engine->submit({{'a'}, greedy(5)});
    const RequestId bad = engine->submit({{toy::kPoison}, {.sampling = {.temperature = temperature}}});
    drain();
    EXPECT_ERROR(engine->take(bad), "NaN");
    EXPECT_EQ(engine->failure(), "");
    EXPECT_EQ(engine->take(good).tokens, toy::greedy_after({'a'}, 5));
  }
}

TEST_F(EngineTest, ALostDeviceIsAnError) {
  load();
  GenerateOptions options = greedy(20);
  options.on_token = [&](const TokenEvent&) { device.lost = true; };
  EXPECT_ERROR(engine->generate({toy::prompt(5), options}), "device was lost");
  EXPECT_ERROR(engine->generate({toy::prompt(5), options}), "device was lost");
  EXPECT_NE(engine->failure().find("device was lost"), std::string::npos);
  EXPECT_TRUE(all_pages_free());
}

TEST_F(EngineTest, RefusesBadRequests) {
  load({.context = 50});
  EXPECT_ERROR(engine->submit({toy::prompt(51)}), "51 tokens", "holds 50");
  EXPECT_ERROR(engine->submit({toy::prompt(5), {.stop = {"x"}}}), "tokenizer");
  EXPECT_ERROR(engine->submit({toy::prompt(5), {.sampling = {.top_p = 1.5}}}), "top-p is 1.5");
  EXPECT_ERROR(engine->submit({toy::prompt(5), greedy(-1)}), "max-tokens is -1");
  EXPECT_ERROR(engine->submit({toy::prompt(5), {.sampling = {.logit_bias = {{130, 1}}}}}), "token 130", "0 to 129");
  EXPECT_ERROR(engine->submit({toy::prompt(5), {.logprobs = 21}}), "top 21", "0 to 20");
  EXPECT_ERROR(engine->submit({toy::prompt(5), {.json = JsonSchema(true)}}), "JSON", "tokenizer");
  Sequence hoarder = model->new_sequence();
  ASSERT_TRUE(hoarder.reserve(45));
  EXPECT_ERROR(engine->generate({toy::prompt(5)}), "outside the engine");
  EXPECT_ERROR(engine->generate({toy::prompt(2)}), "outside the engine");
}

TEST_F(EngineTest, ADecodeStepAllocatesNothing) {
  load({.sequences = 2});
  engine->submit({toy::prompt(20), greedy(200)});
  engine->submit({toy::prompt(21), {.sampling = {1.1F, 0.8F, 10, 0.9F, 0.01F}, .max_tokens = 200}});
  for (int i = 0; i < 5; ++i) engine->step();
  const int64_t before = allocations;
  for (int i = 0; i < 150; ++i) engine->step();
  EXPECT_EQ(allocations - before, 0);
  EXPECT_FALSE(engine->idle());
}

TEST_F(EngineTest, AShortPromptPassesALongOneWithoutStarvingIt) {
  load({.sequences = 2});
  const RequestId slow = engine->submit({toy::prompt(200), greedy(1)});
  for (int step = 0; step < 14; ++step) {
    const RequestId quick = engine->submit({toy::prompt(16, step + 2), greedy(1)});
    engine->step();
    EXPECT_TRUE(engine->finished(quick));
  }
  EXPECT_TRUE(engine->finished(slow));
}

TEST_F(EngineTest, AShortPromptJoinsTheDecodeOfOthers) {
  load({.sequences = 2});
  engine->submit({toy::prompt(9), greedy(20)});
  engine->step();
  watch();
  const RequestId late = engine->submit({toy::prompt(3, 2), greedy(5)});
  engine->step();
  EXPECT_EQ(batches, std::vector{4});
  drain();
  EXPECT_TRUE(chunks.empty());
  EXPECT_EQ(engine->take(late).tokens, toy::greedy_after(toy::prompt(3, 2), 5));
}

TEST_F(EngineTest, GreedyRequestsBringBackOnlyTheirTokens) {
  load({.sequences = 3});
  for (int i = 0; i < 3; ++i) engine->submit({toy::prompt(9, i), greedy(20)});
  device.downloaded_bytes = 0;
  drain();
  EXPECT_EQ(device.downloaded_bytes, sizeof(Token) * 3 * 20);
}

TEST_F(EngineTest, LogprobsAreTheModelsOwn) {
  load();
  std::vector<Token> tokens = toy::prompt(5);
  GenerateOptions options{.sampling = {.temperature = 2, .logit_bias = {{'q', 5}}}, .max_tokens = 20, .logprobs = 3};
  options.on_token = [&](const TokenEvent& event) {
    std::vector<float> logits = toy::logits_after(tokens);
    double total = 0;
    for (const float logit : logits) total += std::exp(logit);
    EXPECT_NEAR(event.logprob, logits[event.token] - std::log(total), 1e-4);
    ASSERT_EQ(event.top_logprobs.size(), 3);
    for (const auto [token, logprob] : event.top_logprobs) {
      EXPECT_EQ(token, std::ranges::max_element(logits) - logits.begin());
      EXPECT_NEAR(logprob, std::exchange(logits[token], -INFINITY) - std::log(total), 1e-4);
    }
    tokens.push_back(event.token);
  };
  engine->generate({tokens, options});
  EXPECT_EQ(tokens.size(), 25);
}

TEST_F(EngineTest, JsonEndsTheRequestAsItCloses) {
  load({}, toy::tokenizer());
  GenerateOptions options{.sampling = {.seed = 1}, .json = JsonSchema(Json::parse(R"({"const": {"a": [1]}})"))};
  const Completion completion = engine->generate({toy::prompt(5), options});
  EXPECT_EQ(completion.text, R"({"a":[1]})");
  EXPECT_EQ(completion.finish_reason, FinishReason::kStop);
  options.json = JsonSchema(Json::parse(R"({"const": "é"})"));
  EXPECT_ERROR(engine->generate({toy::prompt(5), options}), "no token for the text");
  EXPECT_TRUE(all_pages_free());
}

class ChatTest : public ToyFixture {
 protected:
  // What the model says to a prompt whose special tokens are written as < and >.
  static std::string answer(std::string_view prompt, int count) {
    std::vector<Token> tokens;
    for (const char c : prompt) tokens.push_back(c == '<' ? toy::kTurn : c == '>' ? toy::kEnd : c);
    return spell(toy::greedy_after(tokens, count));
  }
};

TEST_F(ChatTest, EarlierTurnsAreNotComputedAgain) {
  load({}, toy::tokenizer());
  Chat chat(*engine, "Be brief");
  const std::string first = chat.reply("Hello", greedy(10)).text;
  EXPECT_EQ(first, answer("<sBe brief><uHello><a", 10));
  watch();
  EXPECT_EQ(chat.reply("More", greedy(10)).text, answer(cat("<sBe brief><uHello><a", first, "><uMore><a"), 10));
  EXPECT_EQ(chunks, std::vector{11});  // the last letter of the reply, and "><uMore><a"
  EXPECT_EQ(chat.stats().last.reused_tokens, 30);
  EXPECT_EQ(chat.stats().total.generated_tokens, 20);
  EXPECT_EQ(chat.stats().context_used, 51);

  chat.reset();
  EXPECT_TRUE(all_pages_free());
  EXPECT_EQ(chat.reply("Hello", greedy(10)).text, first);
  EXPECT_EQ(chat.stats().replies, 1);
}

TEST_F(ChatTest, AFullContextDropsTheOldestTurnsAndSaysSo) {
  load({.context = 64}, toy::tokenizer());
  std::string notice;
  Chat chat(*engine, "S", [&](std::string_view line) { notice = line; });
  std::string last;
  for (const char* message : {"One..", "Two..", "Three"}) last = chat.reply(message, greedy(6)).text;
  EXPECT_EQ(notice, "");
  EXPECT_EQ(chat.reply("Four", greedy(6)).text, answer(cat("<sS><uThree><a", last, "><uFour><a"), 6));
  EXPECT_EQ(notice, "the context of 64 tokens is full: dropped the oldest 2 turns");
  EXPECT_EQ(chat.stats().dropped_turns, 2);

  EXPECT_ERROR(chat.reply(std::string(70, 'x'), greedy(6)), "79 tokens", "holds 64");
  EXPECT_EQ(chat.turns().size(), 2);
}

TEST_F(ChatTest, AnInterruptionKeepsThePartialReply) {
  load({}, toy::tokenizer());
  Chat chat(*engine);
  GenerateOptions options = greedy(50);
  watch();
  options.interrupted = [&] { return !chunks.empty(); };
  EXPECT_EQ(chat.reply(std::string(100, 'x'), options).finish_reason, FinishReason::kCancelled);
  EXPECT_EQ(chunks.size(), 1);
  EXPECT_TRUE(chat.turns().empty());

  int tokens = 0;
  options.on_token = [&](const TokenEvent&) { ++tokens; };
  options.interrupted = [&] { return tokens == 1; };
  const std::string partial = chat.reply("Hi", options).text;
  EXPECT_EQ(partial, answer("<uHi><a", 1));
  EXPECT_EQ(chat.reply("Go", greedy(5)).text, answer(cat("<uHi><a", partial, "><uGo><a"), 5));
}

TEST_F(ChatTest, NeedsATokenizer) {
  load();
  EXPECT_ERROR(Chat(*engine), "needs a tokenizer");
}

}  // namespace
}  // namespace treadle::runtime
