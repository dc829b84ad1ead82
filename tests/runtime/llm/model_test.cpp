#include <algorithm>
#include <array>

#include "runtime/llm/chunk_pacer.h"
#include "runtime/llm/context.h"
#include "runtime/llm/page_table.h"
#include "runtime/llm/step_runner.h"
#include "runtime/llm/toy_fixture.h"

namespace treadle::runtime {
namespace {

using ModelTest = ToyFixture;

TEST_F(ModelTest, PrefillStartsWithASmallChunkAndGrowsToTheLargest) {
  load();
  watch();
  const std::vector<Token> prompt = toy::prompt(101);
  Sequence sequence = model->new_sequence();
  EXPECT_EQ(copy_of(model->prefill(sequence, prompt, Readback::kLogits).logits()), toy::logits_after(prompt));
  EXPECT_EQ(chunks, (std::vector{16, 32, 32, 21}));
}

TEST_F(ModelTest, ACpuUsesFullChunksFromTheStart) {
  device.settings = toy::FakeDevice(DeviceKind::kCpu).settings;
  load();
  watch();
  Sequence sequence = model->new_sequence();
  EXPECT_EQ(model->prefill(sequence, toy::prompt(40), Readback::kBest).best(),
            toy::greedy_after(toy::prompt(40), 1)[0]);
  EXPECT_EQ(chunks, (std::vector{32, 8}));
}

TEST_F(ModelTest, PrefillAllGivesTheLogitsAfterEveryToken) {
  load();
  const std::vector<Token> prompt = toy::prompt(59);
  Sequence sequence = model->new_sequence();
  size_t visited = 0;
  model->prefill_all(sequence, prompt, [&](size_t index, std::span<const float> logits) {
    EXPECT_EQ(index, visited++);
    EXPECT_EQ(copy_of(logits), toy::logits_after(std::span(prompt).first(index + 1))) << index;
  });
  EXPECT_EQ(visited, prompt.size());
}

TEST_F(ModelTest, ABatchWithInterleavedPagesAndChangingRowsMatchesEachSequenceAlone) {
  load({.sequences = 3});
  std::array sequences = {model->new_sequence(), model->new_sequence(), model->new_sequence()};
  std::array batch = {&sequences[0], &sequences[1], &sequences[2]};
  for (int i = 0; i < 3; ++i) model->prefill(sequences[i], toy::prompt(1 + 4 * i, i), Readback::kNothing);
  for (int step = 0; step < 30; ++step) {
    std::ranges::next_permutation(batch);
    const StepOutput output = model->decode(batch, toy::prompt(3, step), Readback::kLogits);
    for (int row = 0; row < 3; ++row) ASSERT_EQ(copy_of(output.logits(row)), toy::logits_after(batch[row]->tokens()));
  }
  EXPECT_EQ(sequences[2].length(), 39);
}

TEST_F(ModelTest, TruncatingFreesPagesAndRewinds) {
  load();
  std::vector<Token> tokens = toy::prompt(30);
  {
    Sequence sequence = model->new_sequence();
    model->prefill(sequence, tokens, Readback::kNothing);
    sequence.truncate(9);
    EXPECT_EQ(model->cache().free_pages(), model->cache().pages() - 3);
    tokens.resize(15);
    std::fill(tokens.begin() + 9, tokens.end(), 'Z');
    EXPECT_EQ(copy_of(model->prefill(sequence, std::span(tokens).subspan(9), Readback::kLogits).logits()),
              toy::logits_after(tokens));
  }
  EXPECT_TRUE(all_pages_free());
}

TEST_F(ModelTest, ADecodeIsOneCachedListAndWritesOnlyNewPages) {
  load();
  Sequence sequence = model->new_sequence();
  const std::array batch = {&sequence};
  model->prefill(sequence, toy::prompt(23), Readback::kNothing);
  model->decode(batch, toy::prompt(1), Readback::kBest);
  device.runs = device.writes = device.recorded_lists = 0;
  device.downloaded_bytes = 0;
  for (int i = 0; i < 40; ++i) model->decode(batch, toy::prompt(1), Readback::kBest);
  EXPECT_EQ(device.runs, 40);
  EXPECT_EQ(device.recorded_lists, 0);
  EXPECT_EQ(device.writes, 40 / toy::kPageTokens);
  EXPECT_EQ(device.downloaded_bytes, 40 * sizeof(Token));
}

TEST_F(ModelTest, KeepsABoundedNumberOfLists) {
  const Package package = blueprint.write(folder.path());
  const Executor executor(device, package, blueprint.library, 1);
  StepRunner runner(device, executor, package.manifest.model);
  const Step frequent{&executor.function("decode", 1), 1, 1, Readback::kBest};
  device.recorded_lists = 0;
  for (int count = 1; count <= toy::kMaxChunk; ++count) {
    for (int rows = 1; rows <= toy::kMaxBatch; ++rows) {
      for (const Readback readback : {Readback::kBest, Readback::kLogits}) {
        runner.run({&executor.function("prefill", count), count, rows, readback});
        runner.run(frequent);
      }
    }
  }
  EXPECT_EQ(device.live_lists, StepRunner::kMaxLists);
  EXPECT_EQ(device.recorded_lists, toy::kMaxChunk * toy::kMaxBatch * 2 + 1);
}

TEST_F(ModelTest, ProfileSumsByKernel) {
  load();
  Sequence sequence = model->new_sequence();
  const std::vector<KernelTime> times = model->profile([&] {
    model->prefill(sequence, toy::prompt(10), Readback::kNothing);
    model->prefill(sequence, toy::prompt(5), Readback::kLogits);
  });
  std::vector<std::string> lines;
  for (const KernelTime& time : times) lines.push_back(cat(time.entry, ' ', time.launches, ' ', time.seconds));
  EXPECT_EQ(join(lines), "toy_store_prefill 2 21, toy_attend_prefill 2 15, toy_project 1 1");
}

TEST_F(ModelTest, RefusesWhatDoesNotFit) {
  load({.context = 20});
  Sequence first = model->new_sequence();
  Sequence second = model->new_sequence();
  EXPECT_ERROR(model->prefill(first, toy::prompt(21), Readback::kBest), "21 tokens", "holds 20", "--context");
  EXPECT_ERROR(model->prefill(first, {}, Readback::kBest), "no tokens");
  EXPECT_ERROR(model->prefill(first, std::array{1, 130}, Readback::kBest), "token 130", "vocabulary");
  model->prefill(first, toy::prompt(20), Readback::kNothing);
  EXPECT_ERROR(model->decode(std::array{&first}, toy::prompt(1), Readback::kBest), "21 tokens", "context of 20");
  EXPECT_ERROR(model->prefill(second, toy::prompt(1), Readback::kBest), "cache is full");
  EXPECT_ERROR(model->decode({}, {}, Readback::kBest), "batch of 0", "1 to 4");
}

TEST_F(ModelTest, AShrunkContextFitsTheDevice) {
  const MemoryNeeds needs = memory_needs(blueprint.library);
  device.settings.free_bytes = needs.weights + needs.working + 50 * needs.page;
  load();
  EXPECT_LT(model->context(), 200);
  EXPECT_EQ(engine->generate({toy::prompt(9), greedy(500)}).tokens,
            toy::greedy_after(toy::prompt(9), model->context() - 9));
}

TEST(PageTable, MergesNearChangesAndSplitsFarOnes) {
  toy::FakeDevice device;
  constexpr size_t kRow = 10000;
  const auto buffer = device.allocate(5 * kRow * sizeof(int32_t), Memory::kDevice);
  PageTable table(device, *buffer, 5, kRow);
  for (const int row : {0, 1, 4}) table.set_row(row, std::array{0, row + 1});
  table.flush();
  EXPECT_EQ(device.writes, 2);
  std::vector<int32_t> entries(5 * kRow);
  device.read({buffer.get()}, std::as_writable_bytes(std::span(entries)));
  for (const int row : {0, 1, 4}) EXPECT_EQ(entries[row * kRow + 1], row + 1);
}

// Returns the longest submission.
double pace(ChunkPacer& pacer, int first, int end, double tokens_per_second) {
  double longest = 0;
  for (int position = first; position < end;) {
    const int tokens = std::min(pacer.limit(position), end - position);
    const double seconds = 0.01 + tokens / tokens_per_second * (1 + position / 8000.0);
    pacer.observe(position, tokens, seconds);
    longest = std::max(longest, seconds);
    position += tokens;
  }
  return longest;
}

TEST(ChunkPacer, AFastDeviceReachesTheLargestChunkAndShortPromptsKeepIt) {
  ChunkPacer pacer(600);
  pace(pacer, 0, 512, 20000);
  EXPECT_EQ(pacer.limit(0), 600);
  pace(pacer, 0, 2, 20000);
  EXPECT_EQ(pacer.limit(0), 600);
}

TEST(ChunkPacer, ASlowDeviceStaysUnderASecondAtAnyDepth) {
  ChunkPacer pacer(512);
  EXPECT_LT(pace(pacer, 0, 60000, 200), 1);
  pace(pacer, 0, 300, 200);
  EXPECT_EQ(pacer.limit(300), 64);
  EXPECT_LT(pace(pacer, 60000, 61000, 200), 1);
}

// A 4 GB model whose cache takes 0.1 MB for each token.
class ContextTest : public ::testing::Test {
 protected:
  CachePlan plan(double free_gigabytes, ModelOptions options = {}) {
    device.free_bytes = static_cast<uint64_t>(free_gigabytes * 1e9);
    options.notice = [this](std::string_view line) { notice = line; };
    return plan_cache(model, {.weights = 4'000'000'000, .page = 1'600'000, .largest_page_buffer = 50'000}, device,
                      options);
  }

  LanguageModel model{.max_context = 131072, .page_tokens = 16};
  DeviceInfo device{.driver = "vulkan", .max_buffer_bytes = 4'000'000'000};
  std::string notice;
};

TEST_F(ContextTest, TheDefaultIsCappedUnlessRaised) {
  EXPECT_EQ(plan(80).context, 8192);
  EXPECT_EQ(plan(80, {.sequences = 3}).pages, 3 * 512);
  EXPECT_EQ(plan(80, {.min_context = 20000}).context, 20000);
  EXPECT_EQ(plan(80, {.min_context = 200000}).context, 131072);
  EXPECT_EQ(plan(80, {.context = 100}).pages, 7);
  model.max_context = 500;
  EXPECT_EQ(plan(80).context, 500);
  EXPECT_EQ(notice, "");
}

TEST_F(ContextTest, TheDefaultShrinksAndSaysSo) {
  EXPECT_EQ(plan(5).context, 4992);
  EXPECT_EQ(notice,
            "the context is 4992 tokens: a context of 131072 tokens needs 13.1 GB of cache, and vulkan:0 has 1.0 GB "
            "free beside the model");
  EXPECT_EQ(plan(5, {.sequences = 2}).context, 2496);
  EXPECT_EQ(plan(5, {.min_context = 7000}).context, 7000);
  device.max_buffer_bytes = 5'000'000;
  EXPECT_EQ(plan(80).context, 1600);
  EXPECT_NE(notice.find("no buffer larger than 5.0 MB"), std::string::npos) << notice;
}

TEST_F(ContextTest, RefusesWithTheSizes) {
  EXPECT_EQ(plan(5, {.context = 10000}).context, 10000);
  EXPECT_ERROR(plan(5, {.context = 20000}), "20000 tokens", "2.0 GB", "1.0 GB", "--context 10000");
  EXPECT_ERROR(plan(80, {.context = 131073}), "131073", "131072");
  EXPECT_ERROR(plan(3), "4.0 GB of weights", "3.0 GB free");
  EXPECT_ERROR(plan(5, {.sequences = 1000}), "1000 sequences", "fewer");
}

}  // namespace
}  // namespace treadle::runtime
