// The instructions that the CPU back end picks, and what it refuses. These run on any machine.
#include <gmock/gmock.h>

#include <future>

#include "codegen/lane_kernels.h"
#include "support/testing.h"

namespace treadle::test {
namespace {

using ir::Body;
using ir::Expr;
using ir::Type;
using ::testing::HasSubstr;
using ::testing::Not;

target::Target cpu(const std::string& level) { return target::targets_named("cpu:x86-64" + level).front(); }

int count_of(const std::string& text, const std::string& word) {
  int count = 0;
  for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++count;
  return count;
}

// A tile of `rows` by `columns` vectors of sums, each of which adds `term` in every turn of a loop.
using Term = std::function<Expr(const Expr& k, int row, int column, const Expr& lane)>;

std::string tile_assembly(const target::Target& target, Type type, int rows, int columns, const Term& term) {
  const int lanes = target.vector_lanes;
  const auto for_each_sum = [&](const std::function<ir::Statement(int, int, const Expr&, const Expr&)>& statement) {
    Body body;
    for (int sum = 0; sum < rows * columns; ++sum) {
      body.push_back(vector_loop(lanes, [&](const Expr& lane) {
        return Body{statement(sum / columns, sum % columns, lane, lane + sum * lanes)};
      }));
    }
    return body;
  };
  const auto sum_at = [&](const Expr& at) { return ir::load("sums", type, {at}); };
  Body body = for_each_sum(
      [&](int, int, const Expr&, const Expr& at) { return store("sums", at, identity_of(ir::Reducer::kSum, type)); });
  body.push_back(serial_loop("k", 64, [&](const Expr& k) {
    return for_each_sum([&](int row, int column, const Expr& lane, const Expr& at) {
      return store("sums", at, sum_at(at) + term(k, row, column, lane));
    });
  }));
  for (const ir::Statement& statement :
       for_each_sum([&](int, int, const Expr&, const Expr& at) { return store("out", at, sum_at(at)); })) {
    body.push_back(statement);
  }
  const int sums = rows * columns * lanes;
  ir::Kernel kernel = lane_kernel(
      {input("w", type, 1 << 16), input("a", type, 1 << 16), output("out", type, sums), local("sums", type, sums)},
      body);
  kernel.buffer("w").prefetch_bytes = 1024;
  return codegen::cpu_assembly(kernel, target);
}

std::string float_tile(const target::Target& target, int rows, int columns) {
  return tile_assembly(target, Type::kF32, rows, columns, [&](const Expr& k, int row, int column, const Expr& lane) {
    return float_at("w", (k * columns + column) * target.vector_lanes + lane) * float_at("a", k + row * 64);
  });
}

std::string dot_tile(const target::Target& target, int rows, int pairs, int bound) {
  return tile_assembly(target, Type::kI32, rows, 1, [&](const Expr& k, int row, int, const Expr& lane) {
    std::vector<Expr> words;
    for (int pair = 0; pair < pairs; ++pair) {
      words.push_back(word_at("w", (k * pairs + pair) * target.vector_lanes + lane));
      words.push_back(word_at("a", (k + row * 64) * pairs + pair));
    }
    return ir::make(ir::Op::kDot, words, bound);
  });
}

void expect_no_vector_on_the_stack(const std::string& assembly) {
  EXPECT_THAT(assembly, Not(::testing::ContainsRegex("[xyz]mm[^\n]*\\(%rsp|\\(%rsp[^\n]*[xyz]mm")));
}

TEST(CpuAssembly, TwelveSumsFitTheRegistersOfAvx2) {
  const std::string assembly = float_tile(cpu("-v3"), 6, 2);
  EXPECT_EQ(count_of(assembly, "vfmadd"), 12) << assembly;
  EXPECT_EQ(count_of(assembly, "vbroadcastss"), 6) << assembly;
  EXPECT_EQ(count_of(assembly, "prefetcht0"), 1) << assembly;
  expect_no_vector_on_the_stack(assembly);
}

TEST(CpuAssembly, TwentyFourSumsFitTheRegistersOfAvx512) {
  const std::string assembly = float_tile(cpu("-v4"), 6, 4);
  EXPECT_EQ(count_of(assembly, "vfmadd"), 24) << assembly;
  EXPECT_EQ(count_of(assembly, "prefetcht0"), 4) << assembly;
  EXPECT_THAT(assembly, Not(HasSubstr("ymm")));
  expect_no_vector_on_the_stack(assembly);
}

TEST(CpuAssembly, VnniChainsFromTheSum) {
  for (const char* level : {"-v4-vnni", "-v3-vnni"}) {
    const std::string assembly = dot_tile(cpu(level), 12, 2, 15);
    EXPECT_EQ(count_of(assembly, "vpdpbusd"), 24) << assembly;
    EXPECT_THAT(assembly, Not(HasSubstr("vpaddd")));
    expect_no_vector_on_the_stack(assembly);
  }
  EXPECT_EQ(count_of(dot_tile(cpu("-v4-vnni"), 12, 2, 15), "{1to16}"), 24);
}

TEST(CpuAssembly, WithoutVnniProductsAreAddedAsShortsWhileTheyFit) {
  for (const char* level : {"-v3", "-v4"}) {
    for (const auto& [bound, widenings] : {std::pair(15, 1), std::pair(63, 4), std::pair(127, 8)}) {
      const std::string assembly = dot_tile(cpu(level), 1, 8, bound);
      EXPECT_EQ(count_of(assembly, "vpmaddubsw"), 8) << assembly;
      EXPECT_EQ(count_of(assembly, "vpmaddwd"), widenings) << assembly;
    }
  }
}

ir::Kernel unary_kernel(const std::function<Expr(const Expr& x)>& function) {
  return lane_kernel(
      {input("in", Type::kF32, 8), output("out", Type::kF32, 8)},
      {vector_loop(8, [&](const Expr& lane) { return Body{store("out", lane, function(float_at("in", lane)))}; })});
}

TEST(CpuAssembly, MinAndMaxAreOneInstructionEach) {
  const std::string assembly = codegen::cpu_assembly(
      unary_kernel([](const Expr& x) { return min(max(x, float_at("in", 0)), float_at("in", 1)); }), cpu("-v3"));
  EXPECT_EQ(count_of(assembly, "vminps") + count_of(assembly, "vmaxps"), 2) << assembly;
  EXPECT_THAT(assembly, Not(HasSubstr("vcmp")));
}

TEST(EmitCpu, RefusesWhatLoweringShouldHaveRemoved) {
  const auto emit = [](const ir::Kernel& kernel) { return codegen::emit_cpu_object(kernel, cpu("")); };
  EXPECT_ERROR(emit(unary_kernel([](const Expr& x) { return exp(x); })), "probe", "exp", "expand");
  EXPECT_ERROR(emit(unary_kernel([](const Expr& x) { return lane_reduce(ir::Reducer::kSum, x, 4); })), "4 lanes");
  EXPECT_ERROR(emit(unary_kernel([](const Expr&) { return to_float(ir::variable("stray", {0, 9})); })), "stray");
  ir::Kernel kernel = unary_kernel([](const Expr& x) { return x; });
  kernel.threads = 32;
  EXPECT_ERROR(emit(kernel), "one thread", "32");
  kernel.stage = ir::Stage::kScheduled;
  EXPECT_ERROR(emit(kernel), "per-lane");
}

TEST(EmitCpu, LinkingTwoKernelsOfOneNameFailsAndLeavesTheLinkerUsable) {
  const std::string object = codegen::emit_cpu_object(unary_kernel([](const Expr& x) { return x; }), cpu(""));
  EXPECT_ERROR(codegen::link_cpu_module(std::array{object, object}), "duplicate", "probe");
  EXPECT_THAT(codegen::link_cpu_module(std::array{object}), HasSubstr("probe"));
}

// lld resets the options that keep the schedule's order.
TEST(EmitCpu, CodeIsTheSameFromAnyThreadAndAfterLinking) {
  const auto build = [] {
    return float_tile(cpu("-v3"), 6, 2) + module_code(unary_kernel([](const Expr& x) { return sqrt(x); }), cpu("-v4"));
  };
  const std::string first = build();
  std::array<std::future<std::string>, 4> others;
  for (auto& other : others) other = std::async(std::launch::async, build);
  for (auto& other : others) EXPECT_TRUE(other.get() == first);
}

}  // namespace
}  // namespace treadle::test
