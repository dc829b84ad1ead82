// A tuner may take any candidate of any decision, so each must give the right result or be refused.

#include "ir/print.h"
#include "ops/sample.h"
#include "relax_passes/fuse.h"
#include "schedule/kernels.h"
#include "schedule/rules/default_schedule.h"
#include "support/testing.h"
#include "target/instructions.h"

namespace treadle::test {
namespace {

using schedule::Decisions;
using schedule::Schedule;

Schedule by_rules(const ir::Kernel& kernel, const Decisions& decisions, const target::Target& target) {
  Schedule schedule(kernel, decisions);
  apply_default_schedule(schedule, target);
  return schedule;
}

// For the sample's first call.
void try_every_candidate(const Sample& sample, double tolerance,
                         const std::vector<Runner>& runners = {made_up_gpu(32), made_up_cpu()}) {
  const std::vector<relax::Call> calls = relax::fuse(sample.graph);
  const ir::Kernel& kernel = calls[0].kernel;
  const Values arguments = arguments_of(calls[0], sample.values);
  const Values expected = interpreted(kernel, arguments, sample.count);

  for (const Runner& runner : runners) {
    std::set<std::string> seen;
    int refused = 0;
    const Schedule usual = by_rules(kernel, {}, runner.target);
    std::set<std::string> decisions;
    for (const schedule::Choice& choice : usual.choices()) {
      if (!decisions.insert(choice.decision).second) continue;
      EXPECT_GT(choice.candidates.size(), 1) << choice.decision;
      for (const int64_t value : choice.candidates) {
        SCOPED_TRACE(cat(choice.decision, '=', value, " on ", runner.name));
        bool is_scheduled = false;
        try {
          const Schedule schedule = by_rules(kernel, {{choice.decision, value}}, runner.target);
          is_scheduled = true;
          if (!seen.insert(to_string(schedule.kernel())).second) continue;
          EXPECT_EQ(difference(expected, run_on(runner, schedule.kernel(), arguments, sample.count), tolerance), "");
        } catch (const Error& error) {
          EXPECT_TRUE(!is_scheduled || is_refusal(error)) << error.what();
          ++refused;
        }
      }
    }
    EXPECT_GT(std::ssize(seen), 2 * refused) << runner.name;
  }
}

TEST(Rules, EveryCandidateOfAQuantizedProductAfterANorm) {
  for (const Tokens tokens : {Tokens{1, 1}, Tokens{32, 3}}) {
    Sample s(tokens);
    s.finish(s.linear(s.norm(s.input(160)), *ops::find_format("q4_0"), 21));
    try_every_candidate(s, 4e-3);
  }
}

TEST(Rules, EveryCandidateOfAPlainProduct) {
  Sample s({1, 1});
  s.finish(s.linear(s.input(1100), *ops::find_format("f16"), 37));
  try_every_candidate(s, 2e-5);
}

TEST(Rules, EveryCandidateOfAChain) {
  for (const Tokens tokens : {Tokens{1, 1}, Tokens{4, 3}}) {
    Sample s(tokens);
    s.finish(s.attend({.head_dim = 16, .positions = {66}, .max_length = tokens.most == 1 ? 2048 : 128}, 4));
    try_every_candidate(s, 2e-5);
  }
}

TEST(Rules, EveryCandidateOnMatrixInstructions) {
  for (const bool attends : {false, true}) {
    Sample s(attends ? Tokens{128, 18} : Tokens{32, 3});
    s.graph.operand_type = ir::Type::kF16;
    s.finish(attends ? s.attend({1, 1, 32, {40}}, 4) : s.linear(s.input(256), *ops::find_format("q4_0"), 21));
    try_every_candidate(s, 4e-3, {{"the interpreter for sm_80", target::targets_named("cuda:sm_80")[0]}});
  }
}

TEST(Rules, EveryCandidateOfASumThatNoEqualPartsDivide) {
  Sample s({32, 3});
  s.graph.operand_type = ir::Type::kF16;
  s.finish(s.linear(s.input(7 * 128), *ops::find_format("q8_0"), 5));
  const target::Target target = target::targets_named("cuda:sm_80")[0];
  const std::string scheduled =
      to_string(by_rules(relax::fuse(s.graph).at(0).kernel, {{"matrix.parts", 3}}, target).kernel());
  EXPECT_NE(scheduled.find(".parts: f32[3, 32, 5]"), std::string::npos);
  try_every_candidate(s, 4e-3, {{"the interpreter for sm_80", target}});
}

TEST(Rules, EveryCandidateOnHopper) {
  for (const bool attends : {false, true}) {
    Sample s(attends ? Tokens{1, 1} : Tokens{32, 3});
    s.graph.operand_type = ir::Type::kF16;
    s.finish(attends ? s.attend({1, 2, 32, {70}}, 4) : s.linear(s.input(128), *ops::find_format("q4_0"), 21));
    try_every_candidate(s, 4e-3, {{"the interpreter for sm_90a", target::targets_named("cuda:sm_90a")[0]}});
  }
}

// Those of the default schedule's primitives that decide whether it can be fast.
std::set<std::string> decisive_steps(const Sample& sample, const target::Target& target) {
  const Schedule schedule = by_rules(relax::fuse(sample.graph).at(0).kernel, {}, target);
  std::set<std::string> steps;
  for (const schedule::Step& step : schedule.trace()) {
    for (const char* decisive : {"tensorize", "pack", "online", "rfactor_online"}) {
      if (step.primitive == decisive) steps.insert(decisive);
    }
  }
  return steps;
}

TEST(Rules, ANewFormatAndCappedWindowedAttentionGetTheStepsOfTheUsualOnes) {
  for (const char* name : {"cpu:x86-64-v3", "cpu:aarch64", "steamdeck", "rx7900xtx", "mi300x", "cuda:sm_90a"}) {
    const target::Target target = target::targets_named(name).front();
    for (const int tokens : {1, 512}) {
      SCOPED_TRACE(cat(tokens, " tokens on ", name));
      const auto steps_of = [&](const std::function<ir::Tensor(Sample&)>& build) {
        Sample s({tokens, 1});
        if (tokens > 1 && best_matrix_instruction(target, ir::Element::kF16) != nullptr)
          s.graph.operand_type = ir::Type::kF16;
        s.finish(build(s));
        return decisive_steps(s, target);
      };
      const auto product = [&](const ops::WeightFormat& format) {
        return steps_of([&](Sample& s) { return s.linear(s.input(256), format, 256); });
      };
      const auto attention = [&](int64_t window, float soft_cap) {
        return steps_of(
            [&](Sample& s) { return s.attend({.positions = {9}, .window = window, .soft_cap = soft_cap}); });
      };
      EXPECT_TRUE(product(five_bits()).contains("tensorize"));
      EXPECT_EQ(product(five_bits()), product(*ops::find_format("q4_0")));
      EXPECT_TRUE(attention(40, 2).contains("online") || attention(40, 2).contains("rfactor_online"));
      EXPECT_EQ(attention(40, 2), attention(0, 0));
    }
  }
}

TEST(Rules, EveryCandidateOfElementwiseWork) {
  Sample s({4, 3});
  s.finish(s.input(5000));
  try_every_candidate(s, 0);
}

}  // namespace
}  // namespace treadle::test
