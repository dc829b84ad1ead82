// Whatever the primitives accept must compute what the algorithm does: as scheduled, lowered, and on devices.
// --gtest_random_seed=N tries other cases.
#include <random>

#include "ir/print.h"
#include "ir/walk.h"
#include "schedule/kernels.h"
#include "schedule/rules/default_schedule.h"
#include "support/runners.h"
#include "support/testing.h"

namespace treadle::test {
namespace {

using ir::Axes;
using ir::Expr;
using ir::Reducer;
using ir::Tensor;
using schedule::Names;
using schedule::Step;
using schedule::Trace;

class Dice {
 public:
  explicit Dice(uint32_t seed) : random_(seed) {}
  int64_t below(int64_t limit) { return static_cast<int64_t>(random_()) % limit; }
  template <typename Item = int64_t>
  Item among(const std::vector<Item>& items) {
    return items.empty() ? Item() : items[below(std::ssize(items))];
  }

 private:
  std::mt19937 random_;
};

// One more tensor [count, width] from two earlier ones.
Tensor random_tensor(Dice& dice, ir::Graph& graph, const Tensor& a, const Tensor& b) {
  const Expr count = graph.count;
  const int64_t width = a.width();
  const auto map = [&](const ir::Formula& formula, ir::Type type = ir::Type::kF32) {
    return graph.compute("map", {count, width}, formula, type);
  };
  const auto reducer = dice.among<Reducer>({Reducer::kSum, Reducer::kSum, Reducer::kMax, Reducer::kMin});
  switch (dice.below(9)) {
    case 0: return map([&](Axes i) { return a(i[0], i[1]) * b(i[0], i[1] % b.width()) + 0.5F; });
    case 1: return map([&](Axes i) { return a(i[0], width - 1 - i[1]) + a(i[0], max(i[1] - 1, 0)); });
    case 2: return map([&](Axes i) { return a(count - 1 - i[0], i[1]) + b(0, i[1] / 2 % b.width()); });
    case 3: {
      const Tensor row = graph.reduce("row", reducer, {count, b.width()}, [&](Axes i) { return b(i[0], i[1]); });
      return map([&](Axes i) { return a(i[0], i[1]) + row(i[0]) * 0.5F; });
    }
    case 4: {
      const Tensor column =
          graph.reduce("column", reducer, {width, count}, [&](Axes i) { return a(i[1], i[0]); }, 0.5F);
      return map([&](Axes i) { return a(i[0], i[1]) + column(i[1]); });
    }
    case 5: {
      const ir::Extent so_far([](Axes i) { return i[1] + 1; });
      return graph.reduce("prefix", reducer, {count, width, so_far}, [&](Axes i) { return a(i[0], i[2]); });
    }
    case 6: {
      const Tensor ids = argument(graph, cat("ids#", width), {width}, ir::Type::kI32);
      return map([&](Axes i) { return a(i[0], ids(i[1])); });
    }
    case 7: {
      const Tensor spread = graph.allocate("spread", {count, 2 * width});
      graph.scatter("interleave", {count, width}, [&](Axes i) {
        return std::vector<ir::Assignment>{{spread.name, {i[0], i[1] * 2}, a(i[0], i[1])},
                                           {spread.name, {i[0], i[1] * 2 + 1}, b(i[0], i[1] % b.width())}};
      });
      return spread;
    }
    default: {
      const int64_t rows = dice.among({3, 4, 8, 9});
      const auto type = dice.among<ir::Type>({ir::Type::kF32, ir::Type::kF16, ir::Type::kBF16});
      const Tensor w = argument(graph, cat("w#", graph.tensors.size()), {rows, width}, type, ir::Role::kWeight);
      return graph.reduce("product", Reducer::kSum, {count, rows, width},
                          [&](Axes i) { return a(i[0], i[2]) * w(i[1], i[2]); });
    }
  }
}

ir::Kernel random_kernel(Dice& dice, int64_t most) {
  const int64_t width = dice.among({3, 4, 7, 8, 12, 16});
  const int64_t other = 1 + dice.below(4);
  switch (dice.below(8)) {
    case 0: return product_kernel(most, width, other * 5);
    case 1: return quantized_kernel(most, width, other);
    case 2: return softmax_kernel(most, width + 2, other * 2, dice.among({5, 100}));
    default: break;
  }
  ir::Graph graph("random", most);
  std::vector<Tensor> tensors = {argument(graph, "x", {most, width})};
  for (int64_t n = 1 + dice.below(3); n > 0; --n) {
    tensors.push_back(random_tensor(dice, graph, tensors.back(), dice.among(tensors)));
  }
  return storing(graph, tensors.back().width(), [&](Axes i) { return tensors.back()(i[0], i[1]); });
}

ir::Layout random_layout(Dice& dice, const ir::Buffer& buffer) {
  ir::Layout layout;
  for (int d = 0; d < std::ssize(buffer.shape); ++d) {
    const int64_t inner = dice.among({1, 2, 3, 4});
    for (const ir::Digit digit : {ir::Digit{d, inner, (buffer.shape[d] + inner - 1) / inner}, ir::Digit{d, 1, inner}}) {
      layout.digits.insert(layout.digits.begin() + dice.below(std::ssize(layout.digits) + 1), digit);
    }
  }
  if (!layout.digits.empty() && dice.below(2) == 0) {
    layout.swizzled = static_cast<int>(dice.below(std::ssize(layout.digits)));
    layout.swizzle_by = static_cast<int>(dice.below(std::ssize(layout.digits)));
  }
  return layout;
}

constexpr int kStepKinds = 28;

// Most are illegal, which is for the primitive to find.
Step random_step(Dice& dice, int64_t kind, const ir::Kernel& kernel, bool gpu) {
  Names loops;
  Names blocks;
  std::vector<Names> nests;
  walk(kernel.body, [&](const ir::Statement& statement, const ir::Nest& nest) {
    if (const auto* loop = statement.as<ir::Loop>()) loops.push_back(loop->name());
    if (statement.as<ir::Block>() == nullptr) return;
    blocks.push_back(statement.as<ir::Block>()->name);
    nests.emplace_back();
    for (const ir::Loop* outer : nest) nests.back().push_back(outer->name());
  });
  const std::string loop = dice.among(loops);
  const std::string block = dice.among(blocks);
  const Names nest = dice.among(nests);
  const ir::Buffer buffer = dice.among(kernel.buffers);
  const int64_t small = dice.among({1, 2, 2, 3, 4, 4, 8});
  switch (kind) {
    case 0:
    case 1: return {"split", {loop}, {small}};
    case 2: return {"split", {loop}, {2, small}};
    case 3: return {"fuse", {dice.among(nest), dice.among(nest)}};
    case 4:
    case 5: return {"reorder", {dice.among(nest), dice.among(nest)}};
    case 6: return {"merge", {loop, dice.among(loops)}};
    case 7: return {"pad", {block}};
    case 8: return {"parallel", {loop}};
    case 9:
    case 10:
    case 11: return gpu ? Step{"bind", {loop}, {dice.among({1, 1, 2, 4, 8})}} : Step{"vectorize", {loop}};
    case 12: return {"unroll", {loop}};
    case 13:
    case 14:
    case 15: return {"compute_at", {block, loop}, {dice.among({0, 0, 1})}};
    case 16: return {dice.below(2) == 0 ? "inline" : "cache_write", {block}};
    case 17: return {"cache_read", {buffer.name, block}};
    case 18: return {"set_scope", {buffer.name}, {1 + dice.below(2)}};
    case 19: {
      const ir::Layout layout = random_layout(dice, buffer);
      Step step{"set_layout", {buffer.name}, {layout.swizzled, layout.swizzle_by}};
      for (const ir::Digit& d : layout.digits)
        step.numbers.insert(step.numbers.end(), {d.dimension, d.stride, d.extent, 0});
      return step;
    }
    case 20: return {"pack", {buffer.name, block}, {small * 2}};
    case 21:
    case 22: return {"rfactor", {loop}};
    case 23: return gpu ? Step{"pipeline", {loop}, {1 + dice.below(2)}} : Step{"prefetch", {buffer.name}, {64}};
    case 24:
    case 25:
      return {"distribute", {loop}, {small, gpu ? dice.among({0, 1, 2, 4}) : 0, 2, gpu ? dice.among({0, 1}) : 0}};
    case 26: return {"rfactor_online", {block}, {1 + dice.below(3), small}};
    default:
      return dice.among<Step>(
          {{"factor", {block}, {small}}, {"online", {block}, {small}}, {"tensorize", {loop, "dot4"}}});
  }
}

// Tiles that are computed again and again, or unrolled, would make a case slow without making it harder.
bool is_affordable(const ir::Kernel& kernel) {
  double turns = 0;
  double copies = 0;
  walk(kernel.body, [&](const ir::Statement& statement, const ir::Nest& nest) {
    if (statement.as<ir::Block>() == nullptr) return;
    double own_turns = 1;
    double own_copies = 1;
    for (const ir::Loop* loop : nest) {
      const auto extent = static_cast<double>(loop->extent->bounds.high);
      own_turns *= extent;
      if (loop->kind == ir::LoopKind::kUnrolled) own_copies *= extent;
    }
    turns += own_turns;
    copies += own_copies;
  });
  return turns < 40'000 && copies < 300;
}

class Trial {
 public:
  Trial(uint32_t seed, Runner runner) : dice_(seed), runner_(std::move(runner)) {
    const int64_t most = dice_.among({1, 4, 5});
    count_ = static_cast<int>(1 + dice_.below(most));
    algorithm_ = random_kernel(dice_, most);
    arguments_ = random_arguments(algorithm_);
    expected_ = interpreted(algorithm_, arguments_, count_);
  }

  // Random steps alone seldom build a tile across threads, so half the traces stray from what the rules do.
  Trace random_trace() {
    schedule::Schedule schedule(algorithm_);
    const auto attempt = [&](const Step& step) {
      schedule::Schedule changed = schedule;
      if (applies(changed, step) && is_affordable(changed.kernel())) schedule = std::move(changed);
    };
    // With few kinds of step, the same few meet again and again, and go deeper.
    std::vector<int64_t> kinds(dice_.among({4, 8, 60}));
    for (int64_t& kind : kinds) kind = dice_.below(kStepKinds);
    const auto stray = [&] {
      attempt(random_step(dice_, dice_.among(kinds), schedule.kernel(), runner_.target.is_gpu()));
    };
    if (dice_.below(2) == 0) {
      const Trace rules = default_trace();
      for (const Step& step :
           std::span(rules).first(std::min<size_t>(rules.size(), dice_.below(2 * rules.size() + 1)))) {
        if (dice_.below(8) == 0) stray();
        if (dice_.below(12) != 0) attempt(step);
      }
    }
    for (int64_t n = 5 + dice_.below(70); n > 0; --n) stray();
    return schedule.trace();
  }

  // Empty if the trace gives the right result, or lowering refuses it.
  std::string fault_of(const Trace& trace) {
    schedule::Schedule schedule(algorithm_);
    for (const Step& step : trace) applies(schedule, step);
    std::string stage = "as scheduled: ";
    was_lowered = false;
    try {
      std::string fault = difference(expected_, interpreted(schedule.kernel(), arguments_, count_), kTolerance);
      if (!fault.empty()) return stage + fault;
      stage = cat("on ", runner_.name, ": ");
      fault = difference(expected_, run_on(runner_, schedule.kernel(), arguments_, count_), kTolerance);
      was_lowered = true;
      return fault.empty() ? "" : stage + fault;
    } catch (const Error& error) {
      return is_refusal(error) ? "" : stage + error.what();
    }
  }

  // With every step dropped that the fault does not need.
  std::string report(Trace trace) {
    for (size_t i = trace.size(); i-- > 0;) {
      Trace shorter = trace;
      shorter.erase(shorter.begin() + static_cast<ptrdiff_t>(i));
      if (!fault_of(shorter).empty()) trace = std::move(shorter);
    }
    schedule::Schedule schedule(algorithm_);
    for (const Step& step : trace) applies(schedule, step);
    return cat(fault_of(trace), "\ncount ", count_, '\n', serialize(schedule.trace()), to_string(schedule.kernel()));
  }

  bool was_lowered = false;

 private:
  static constexpr double kTolerance = 1e-4;

  static bool applies(schedule::Schedule& schedule, const Step& step) {
    try {
      schedule.apply(step);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  // As far as the rules get: they are for fused kernels, and these are not.
  Trace default_trace() const {
    schedule::Schedule schedule(algorithm_);
    try {
      apply_default_schedule(schedule, runner_.target);
    } catch (const Error&) {
      return schedule.trace();
    }
    return schedule.trace();
  }

  Dice dice_;
  Runner runner_;
  int count_ = 1;
  ir::Kernel algorithm_;
  Values arguments_;
  Values expected_;
};

// Returns the primitives in the traces that reached the runner.
std::set<std::string> try_schedules(const std::vector<Runner>& runners, int trials) {
  std::set<std::string> used;
  int lowered = 0;
  for (int i = 0; i < trials; ++i) {
    const uint32_t seed = GTEST_FLAG_GET(random_seed) * 100'000 + i;
    Trial trial(seed, runners[i % runners.size()]);
    const Trace trace = trial.random_trace();
    if (!trial.fault_of(trace).empty()) {
      ADD_FAILURE() << "case " << seed << ", " << trial.report(trace);
    } else if (trial.was_lowered) {
      ++lowered;
      for (const Step& step : trace) used.insert(step.primitive);
    }
  }
  EXPECT_GT(lowered, trials / 2);
  return used;
}

TEST(RandomSchedules, AgreeWithTheAlgorithmWhenScheduledAndWhenLowered) {
  const std::set<std::string> used = try_schedules({made_up_gpu(0), made_up_gpu(8), made_up_cpu()}, 800);
  for (const char* primitive :
       {"split",   "fuse",       "reorder", "merge",      "pad",         "parallel",   "bind",          "vectorize",
        "unroll",  "compute_at", "inline",  "cache_read", "cache_write", "set_scope",  "set_layout",    "pack",
        "rfactor", "factor",     "online",  "tensorize",  "pipeline",    "distribute", "rfactor_online"}) {
    EXPECT_TRUE(used.contains(primitive)) << primitive;
  }
}

TEST(RandomSchedules, AgreeWithTheAlgorithmOnEveryDevice) {
  for (const Runner& runner : device_runners()) try_schedules({runner}, 40);
}

}  // namespace
}  // namespace treadle::test
