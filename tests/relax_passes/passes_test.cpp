// The shapes that the graph passes give. The operator tests check that fused graphs compute rightly.
#include <cstring>
#include <random>

#include "ops/sample.h"
#include "relax_passes/fold_constants.h"
#include "relax_passes/fuse.h"
#include "relax_passes/plan_memory.h"
#include "relax_passes/remove_dead_code.h"
#include "support/testing.h"

namespace treadle::test {
namespace {

using ir::Axes;
using ir::Role;
using ir::Tensor;
using ir::Type;
using relax::Call;

class Decoder {
 public:
  Decoder(const char* format, int most)
      : sample_({most, 1}), graph_(sample_.graph), format_(*ops::find_format(format)) {
    sequences_ = {.positions = graph_.declare("positions", Type::kI32, {most}, Role::kWorking),
                  .page_table = graph_.declare("page_table", Type::kI32, {most, 4}, Role::kWorking),
                  .page_tokens = 32,
                  .max_length = 128};
    rotation_ = {graph_.declare("cosine", Type::kF32, {most, 16}, Role::kWorking),
                 graph_.declare("sine", Type::kF32, {most, 16}, Role::kWorking)};
  }

  // A layer for each width of its network.
  std::vector<Call> calls(const std::vector<int64_t>& widths) {
    Tensor x = sample_.input(64);
    for (const int64_t width : widths) x = network(attention(x), width);
    sample_.finish(x);
    return relax::fuse(graph_);
  }

 private:
  Tensor linear(const Tensor& x, int64_t rows) { return sample_.linear(x, format_, rows); }
  Tensor cache() {
    return graph_.declare(cat("cache#", graph_.tensors.size()), Type::kF16, {4, 1, 32, 32}, Role::kCache);
  }

  Tensor attention(const Tensor& x) {
    const Tensor normed = sample_.norm(x);
    const ops::KvCache held{{cache()}, {cache()}};
    const ops::Halves queries{linear(normed, 32), linear(normed, 32)};
    const ops::Halves keys{linear(normed, 16), linear(normed, 16)};
    ops::append(graph_, held, sequences_, keys, rotation_, linear(normed, 32));
    const Tensor mixed =
        ops::attend(graph_, ops::rotate(graph_, queries, rotation_, ir::Type::kF32), held, sequences_, 1);
    return ops::add(graph_, x, linear(mixed, 64));
  }

  Tensor network(const Tensor& x, int64_t width) {
    const Tensor normed = sample_.norm(x);
    const Tensor gate = linear(normed, width);
    return ops::add(graph_, x, linear(ops::swiglu(graph_, gate, linear(normed, width)), 64));
  }

  Sample sample_;
  ir::Graph& graph_;
  const ops::WeightFormat& format_;
  ops::Sequences sequences_;
  ops::Rotation rotation_;
};

std::vector<int> products_in(const std::vector<Call>& calls) {
  std::vector<int> counts;
  for (const Call& call : calls) {
    counts.push_back(0);
    for (const ir::Statement& statement : call.kernel.body) {
      const ir::Definition definition = as_definition(statement).value();
      if (definition.is_contraction()) counts.back() += static_cast<int>(definition.block.assignments.size());
    }
  }
  return counts;
}

TEST(Fuse, ADenseDecodeLayerIsFiveCalls) {
  for (const char* format : {"f16", "q4_0"}) {
    for (const int most : {1, 32}) {
      EXPECT_EQ(products_in(Decoder(format, most).calls({96})), std::vector({5, 2, 1, 2, 1})) << format << ' ' << most;
    }
  }
}

TEST(Fuse, EqualLayersShareSignaturesAndNoOthersDo) {
  const std::vector<Call> calls = Decoder("q4_0", 1).calls({96, 96, 128});
  ASSERT_EQ(calls.size(), 15);
  for (size_t i = 0; i < 5; ++i) {
    EXPECT_EQ(calls[i].signature, calls[i + 5].signature);
    EXPECT_NE(calls[i].tensors, calls[i + 5].tensors);
    EXPECT_EQ(calls[i].signature == calls[i + 10].signature, i < 3) << i;
    EXPECT_NE(calls[i].signature, calls[i + 1].signature);
  }
}

TEST(Fuse, ElementwiseStepsBecomeOneFormulaUnlessAProductWouldRepeatThem) {
  for (const bool multiplies : {false, true}) {
    Sample s({4, 4});
    const Tensor x = s.input(8);
    const Tensor y = ops::swiglu(s.graph, ops::add(s.graph, x, x), x);
    s.finish(multiplies ? s.linear(y, *ops::find_format("f32"), 8) : y);
    const std::vector<Call> calls = relax::fuse(s.graph);
    ASSERT_EQ(calls.size(), 1);
    EXPECT_EQ(calls[0].kernel.body.size(), multiplies ? 3 : 1);
  }
}

TEST(Fuse, ProductsOverAFixedLengthAreAChainOnlyAcrossASoftmax) {
  for (const bool has_softmax : {false, true}) {
    Sample s({4, 4});
    const Tensor x = s.input(8);
    const ir::Expr rows = s.graph.count;
    const auto sum = ir::Reducer::kSum;
    const Tensor scores =
        s.graph.reduce("scores", sum, {rows, 4, 8}, [&](Axes i) { return x(i[0], i[2]) * x(i[1], i[2]); });
    ir::Formula weight = [&](Axes i) { return scores(i[0], i[2]); };
    if (has_softmax) {
      const Tensor peak =
          s.graph.reduce("peak", ir::Reducer::kMax, {rows, 4}, [&](Axes i) { return scores(i[0], i[1]); });
      weight = [=](Axes i) { return exp(scores(i[0], i[2]) - peak(i[0])); };
    }
    s.finish(s.graph.reduce("mixed", sum, {rows, 8, 4}, [&](Axes i) { return weight(i) * x(i[2], i[1]); }));
    EXPECT_EQ(products_in(relax::fuse(s.graph)), has_softmax ? std::vector({2}) : std::vector({1, 1}));
  }
}

std::vector<std::string> blocks_of(const ir::Graph& graph) {
  std::vector<std::string> names;
  for (const ir::Definition& definition : graph.definitions) names.push_back(ir::hint_of(definition.block.name));
  return names;
}

// sums[j] = the sum of the first four squares, plus `plus` times j
Tensor sums_of_squares(ir::Graph& graph, int plus) {
  const Tensor squares = graph.compute("squares", {4}, [](Axes i) { return to_float(i[0] * i[0]); });
  const Tensor total = graph.reduce("total", ir::Reducer::kSum, {1, 4}, [&](Axes i) { return squares(i[1]); });
  return graph.compute("sums", {2}, [&](Axes i) { return total(0) + to_float(i[0] * plus); });
}

TEST(FoldConstants, RunsWhatIsSmallAndNeedsNoInput) {
  Sample s({4, 4});
  const Tensor sums = sums_of_squares(s.graph, 10);
  const Tensor x = s.input(2);
  s.graph.compute("large", {1 << 20}, [](Axes i) { return to_float(i[0]); });
  s.graph.compute("counted", {2}, [&](Axes i) { return to_float(s.graph.count + i[0]); });
  s.finish(s.graph.compute("scaled", {s.graph.count, 2}, [&](Axes i) { return x(i[0], i[1]) * sums(i[1]); }));
  relax::fold_constants(s.graph);
  EXPECT_EQ(blocks_of(s.graph), std::vector<std::string>({"large", "counted", "scaled", "result"}));
  const ir::TensorInfo& folded = s.graph.tensors.at(sums.name);
  EXPECT_EQ(folded.role, Role::kConstant);
  std::vector<float> values(2);
  ASSERT_GE(folded.contents.size(), 8);
  std::memcpy(values.data(), folded.contents.data(), 8);
  EXPECT_EQ(values, std::vector<float>({14, 24}));
}

TEST(FoldConstants, EqualConstantsShareTheirStorage) {
  const auto storage = [](int most, int plus) {
    ir::Graph graph("graph", most);
    if (most > 1) graph.declare("other", Type::kF32, {1}, Role::kWorking);
    const Tensor sums = sums_of_squares(graph, plus);
    relax::fold_constants(graph);
    return graph.tensors.at(sums.name).storage;
  };
  EXPECT_EQ(storage(1, 10), storage(8, 10));
  EXPECT_NE(storage(1, 10), storage(1, 11));
}

TEST(RemoveDeadCode, KeepsWhatReachesAResultOrACache) {
  Sample s({1, 1});
  const Tensor x = s.input(4);
  const Tensor unused = s.linear(s.norm(s.input(4)), *ops::find_format("f32"), 4);
  ops::add(s.graph, unused, x);
  ops::copy(s.graph, ops::swiglu(s.graph, x, x), s.graph.declare("cache", Type::kF16, {1, 4}, Role::kCache));
  s.finish(ops::add(s.graph, x, x));
  relax::remove_dead_code(s.graph);
  s.graph.verify();
  EXPECT_EQ(blocks_of(s.graph), std::vector<std::string>({"gated", "cache", "sum", "result"}));
  EXPECT_EQ(s.graph.tensors.size(), 5);
}

TEST(PlanMemory, NeverOverlapsWhatLivesAtTheSameTime) {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  for (int trial = 0; trial < 500; ++trial) {
    std::vector<relax::Lifetime> all(below(20));
    for (relax::Lifetime& one : all) {
      one = {below(2) == 0 ? below(3000) : 256 * below(4), below(10)};
      one.last = one.first + below(4);
    }
    const relax::MemoryPlan plan = plan_memory(all);
    for (size_t a = 0; a < all.size(); ++a) {
      ASSERT_TRUE(plan.offsets[a] >= 0 && plan.offsets[a] % 256 == 0 && plan.offsets[a] + all[a].bytes <= plan.bytes);
      for (size_t b = 0; b < a; ++b) {
        const bool in_time = std::max(all[a].first, all[b].first) <= std::min(all[a].last, all[b].last);
        const bool in_space = std::max(plan.offsets[a], plan.offsets[b]) <
                              std::min(plan.offsets[a] + all[a].bytes, plan.offsets[b] + all[b].bytes);
        ASSERT_FALSE(in_time && in_space) << "trial " << trial << ": " << a << " and " << b;
      }
    }
  }
}

TEST(PlanMemory, AChainNeedsRoomForTwoLinks) {
  std::vector<relax::Lifetime> chain;
  for (int step = 0; step < 9; ++step) chain.push_back({1024, step, step + 1});
  EXPECT_EQ(plan_memory(chain).bytes, 2048);
}

}  // namespace
}  // namespace treadle::test
