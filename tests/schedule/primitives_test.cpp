// Each primitive: what it makes of a kernel, what it refuses, and how a trace records it.
#include <gmock/gmock.h>

#include "compiler/kernel_set.h"
#include "ir/print.h"
#include "schedule/kernels.h"
#include "schedule/rules/default_schedule.h"
#include "support/runners.h"
#include "support/testing.h"
#include "target/instructions.h"

namespace treadle::test {
namespace {

using schedule::Schedule;
using ::testing::HasSubstr;

ir::Kernel kernel_named(std::string_view name) {
  if (name == "tile") return product_kernel(6, 16, 32);
  if (name == "prefix") return prefix_kernel();
  return name == "product" ? product_kernel() : name == "quantized" ? quantized_kernel() : softmax_kernel();
}

const std::string kInRows = "compute_at mixed store.i0; compute_at total store.i0; compute_at peak store.i0;";
const std::string kInThirds =
    "compute_at product store.i0; compute_at doubled store.i0; split doubled.i1 : 4; reorder doubled.i1.0 doubled.i0;";
const std::string kDotsOfFour = "factor product : 8; split product.dots.k : 4;";

struct Use {
  std::string_view kernel;
  std::string steps;
  std::string text;  // in the kernel after the last step, and not before
};

TEST(Primitives, ChangeTheKernelAndKeepItsResult) {
  const std::vector<Use> uses = {
      {"product", "split product.i2 : 2 3", "for product.i2.2 in range(3) reduces product"},
      {"product", "split store.i0 : 4", "block store if"},
      {"prefix", "split sums.i1 : 4", "block sums if"},
      {"product", "fuse store.i0 store.i1", "range(count * 8)"},
      {"product", "reorder product.i2 product.i0", "\n  for product.i2 in"},
      {"softmax", "merge total.i0 mixed.i0", "total[mixed.i0] +="},
      {"product", "split product.i2 : 8; pad product", "select("},
      {"product", "parallel product.i0", "groups(count)"},
      {"product", "bind product.i1 : 2", "threads(8, stride=2)"},
      {"product", "split product.i2 : 8; bind product.i2.1 : 1", "threads(8, stride=1) reduces product"},
      {"product", "vectorize store.i1", "vector(8)"},
      {"product", "unroll product.i1 product.i2", "unrolled(12)"},
      {"product", "split store.i1 : 3; compute_at product store.i1.0", "product: f32[1, 3] register"},
      {"softmax", "compute_at scores peak.i0", "scores_2: f32[1, 9] register"},
      {"product", "inline doubled", "+= x[product.i0, product.i2] * 2.0"},
      {"product", "cache_read w product", "* w.copy[product.i1, product.i2]"},
      {"product", "cache_write product", "product.local[product.i0, product.i1] +="},
      {"product", "compute_at product store.i0; set_scope product : 1", "product: f32[1, 8] shared"},
      {"product", "set_layout w : -1 -1  0 3 3 0  1 1 12 0  0 1 3 0", "layout ["},
      {"product", "set_layout product : 1 0  0 1 6 0  1 1 8 0", "swizzle 1 by 0"},
      {"product", "split product.i1 : 4; reorder product.i2 product.i1.1; vectorize product.i1.1; pack w product : 2",
       "layout [d0 // 4 % 2, d1 % 12, d0 % 4]"},
      {"product", "prefetch w : 512", "512"},
      {"product", "split product.i2 : 5; rfactor product.i2.1", "product.part: f32[5]"},
      {"product", "split product.i2 : 16; rfactor product.i2.1", "product.part: f32[16]"},
      {"quantized", "factor product : 8", "product.dot: i32[6, 8, 3]"},
      {"quantized", "factor product : 4", "product.dot: i32[6, 8, 6]"},
      {"quantized", kDotsOfFour + "tensorize product.dots.k.1 dot4", "dot("},
      {"softmax", kInRows + "online peak : 4", "weights: f32[1, 4]"},
      {"softmax", kInRows + "online peak : 2 0 1", "exp(base["},
      {"product", kInThirds + "split product.i2 : 4; reorder product.i2.0 product.i0; merge doubled.i1.0 product.i2.0",
       "reduces product:\n      for doubled.i0"},
      {"product", "read_once w : 2", "read once by 2"},
      {"softmax", kInRows + "online peak : 4; reorder mixed.i2 mixed.i0; unroll mixed.i2; defer mixed.fade mixed.i2",
       "block mixed.fade if mixed.i2 == 0"},
      {"softmax", "rfactor_online peak : 3 2", "peak.share: f32[3, 6]"},
      {"product", "split store.i1 : 16; compute_at product store.i0 : 1", "product: f32[1, 16]"},
      {"product", "distribute store.i1 : 2 0  4 2", "threads(4, stride=2)"},
      {"product", "pipeline product.i2 : 2", "ahead"},
      {"product", "split_sum product : 4", "product.parts: f32[3, 6, 8]"},
      {"product", "split_sum product : 8", "product.parts: f32[2, 6, 8]"},
  };
  for (const Use& use : uses) {
    SCOPED_TRACE(use.steps);
    const ir::Kernel algorithm = kernel_named(use.kernel);
    Schedule schedule(algorithm);
    std::string before;
    for (const schedule::Step& step : steps_of(use.steps)) {
      before = to_string(schedule.kernel());
      schedule.apply(step);
    }
    EXPECT_THAT(before, Not(HasSubstr(use.text)));
    EXPECT_THAT(to_string(schedule.kernel()), HasSubstr(use.text));
    const Runner runner = use.steps.find("vectorize") == std::string::npos ? made_up_gpu(8) : made_up_cpu();
    const Values arguments = random_arguments(algorithm);
    for (const int count : {1, 5, 6}) {
      const Values expected = interpreted(algorithm, arguments, count);
      EXPECT_EQ(difference(expected, interpreted(schedule.kernel(), arguments, count)), "");
      EXPECT_EQ(difference(expected, run_on(runner, schedule.kernel(), arguments, count)), "");
    }
  }
}

struct Misuse {
  std::string_view kernel;
  std::string steps;  // the last is illegal
  std::string_view name;
  std::string_view reason;
};

TEST(Primitives, RefuseIllegalUsesByNameAndChangeNothing) {
  const std::string online = kInRows + "online peak : 4;";
  const std::string matrix = best_matrix_instruction(target::targets_named("cuda:sm_80")[0], ir::Element::kF16)->name;
  const std::string tile =
      "split store.i0 : 16; compute_at product store.i0.0 : 1; split product.i1 : 8; split product.i2 : 16;"
      "reorder product.i1.0 product.i2.0 product.i0 product.i1.1 product.i2.1;"
      "tensorize product.i0 product.i1.1 product.i2.1 " +
      matrix + ";";
  const std::vector<Misuse> misuses = {
      {"product", "tile store.i0", "'tile'", "no schedule primitive"},
      {"product", "split store.i0", "split", "1 numbers"},
      {"product", "split absent : 2", "absent", "no loop"},
      {"product", "split store.i1 : 0", "store.i1", "cannot be split by 0"},
      {"product", "split store.i1 : 65536 65536", "store.i1", "cannot be split by 65536"},
      {"product", "unroll store.i1; split store.i1 : 2", "store.i1", "already bound"},
      {"product", "fuse product.i0 product.i2", "product.i2", "is not all that product.i0 holds"},
      {"product", "fuse product.i1 product.i2", "product.i2", "reduces"},
      {"product", "reorder store.i0 store.i0", "store.i0", "twice"},
      {"product", "reorder store.i1 product.i0", "product.i0", "not one perfect nest"},
      {"product", "parallel store.i0; reorder store.i1 store.i0", "store.i0", "groups are outermost"},
      {"product", "vectorize store.i1; reorder store.i1 store.i0", "store.i1", "vectors innermost"},
      {"prefix", "reorder sums.i2 sums.i1", "sums.i2", "depends on loop sums.i1"},
      {"product", "merge store.i0 product.i0", "store.i0", "no earlier sibling"},
      {"product", kInThirds + "split product.i2 : 3; reorder product.i2.1 product.i0; merge doubled.i1.0 product.i2.1",
       "doubled.i1.0", "later work depends on it"},
      {"product", "merge product.i0 store.i0", "product.i0", "later work depends on it"},
      {"softmax", "merge scores.i0 mixed.i0", "scores.i0", "later work depends on it"},
      {"softmax", "split mixed.i0 : 2; merge total.i0 mixed.i0.0", "total.i0", "equal extent"},
      {"product", "split_sum product : 13", "product", "12 terms"},
      {"product", "split_sum doubled : 2", "doubled", "one reduction loop"},
      {"product", "alternate product", "product", "is not shared"},
      {"product", "pad absent", "absent", "no block"},
      {"product", "parallel product.i2", "product.i2", "use rfactor"},
      {"product", "parallel store.i1", "store.i1", "groups must be outermost"},
      {"prefix", "split sums.i2 : 2; rfactor sums.i2.0; parallel sums.i2.0", "sums.i2.0", "not known at launch"},
      {"softmax", online + "parallel peak.step", "peak.step", "depends on the one before"},
      {"product", "bind store.i0 : 1", "store.i0", "not a constant"},
      {"product", "bind doubled.i1 : 1", "doubled.i1", "powers of two"},
      {"product", "bind store.i1 : 3", "store.i1", "powers of two"},
      {"product", "split store.i1 : 4; bind store.i1.1 : 1; bind store.i1.0 : 2", "store.i1.0", "same bits"},
      {"product", "vectorize product.i1", "product.i1", "not unrolled"},
      {"product", "compute_at product store.i1; vectorize store.i1", "store.i1", "buffers of its own"},
      {"product", "unroll store.i1 store.i0", "store.i0", "not a constant"},
      {"product", "compute_at product doubled.i0", "doubled.i0", "does not come after block product"},
      {"product", "compute_at doubled store.i0", "store.i0", "nothing in loop"},
      {"product", "compute_at store product.i0", "block store", "writes the argument out"},
      {"product", "vectorize store.i1; compute_at product store.i1", "store.i1", "is a vector"},
      {"product", "unroll product.i1; compute_at product store.i0", "block product", "already scheduled"},
      {"product", "split product.i1 : 2; compute_at product store.i0", "block product", "one element for each point"},
      {"product", "parallel store.i0 store.i1; compute_at product store.i0", "store.i0", "outside the group loop"},
      {"product", "inline product", "block product", "is a reduction"},
      {"product", "inline store", "block store", "writes the argument out"},
      {"quantized", "inline bytes", "block bytes", "rounds its result to i8"},
      {"product", "cache_read x product", "block product", "does not read x"},
      {"product", "compute_at product store.i0; cache_read product store", "product", "already local"},
      {"product", "unroll doubled.i1; cache_read doubled product", "doubled", "is scheduled"},
      {"product", "split store.i1 : 3; cache_write store", "block store", "has a guard"},
      {"product", "set_scope product : 1", "product", "after compute_at"},
      {"product", "compute_at product store.i0; set_scope product : 9", "product", "between shared and registers"},
      {"product", "set_layout x : -1 -1  1 1 12 0  0 1 6 0", "argument x", "the caller decides"},
      {"product", "set_layout w : -1 -1  0 1 8 0  1 1 11 0", "buffer w", "11 of the 12"},
      {"product", "set_layout w : 1 0  0 1 8 0  1 1 12 0", "buffer w", "power of two"},
      {"product", "set_layout w : -1 -1  0 1 8 1  1 1 12 0", "w is not", "only registers"},
      {"product", "pack w store : 16", "block store", "does not read w"},
      {"product", "pack x doubled : 16", "argument x", "the caller decides"},
      {"product", "prefetch w : -1", "buffer w", "no distance"},
      {"product", "rfactor product.i1", "product.i1", "does not reduce"},
      {"product", "unroll product.i2; vectorize product.i1; rfactor product.i2", "product.i1",
       "inside the vector loop"},
      {"product", "factor product : 4", "block product", "products of integers"},
      {"quantized", "factor product : 5", "block product", "multiple of 5"},
      {"quantized", "factor product : 12", "block product", "fixed in groups of 12"},
      {"softmax", "online peak : 4", "block peak", "compute_at"},
      {"softmax", kInRows + "online total : 4", "block total", "not one maximum"},
      {"softmax", kInRows + "online peak : 0", "block peak", "steps of 0"},
      {"softmax", kInRows + "unroll mixed.i0; online peak : 4", "block peak", "no sum"},
      {"quantized", kDotsOfFour + "tensorize product.dots.k.1 absent", "absent", "no instruction"},
      {"quantized", kDotsOfFour + "tensorize product.dots.k.0 dot4", "product.dots.k.0", "not an innermost"},
      {"quantized", kDotsOfFour + "tensorize product.dots.k.1 vpmaddubsw", "product.dots.k.1", "16 turns"},
      {"quantized", "factor product : 2; split product.dots.k : 4; tensorize product.dots.k.1 dot4", "product.dots.k.1",
       "use pad"},
      {"product", "split product.i2 : 4; tensorize product.i2.1 dot4", "product.i2.1", "unsigned byte"},
      {"softmax", kInRows + "online peak : 4 0 11", "block peak", "slack of 11"},
      {"softmax", "defer total mixed.i0", "mixed.i0", "not unrolled"},
      {"softmax", "defer mixed total.i0", "block mixed", "does not come before"},
      {"softmax", "reorder mixed.i1 mixed.i0; unroll mixed.i1; defer total mixed.i1", "block total",
       "starts a reduction"},
      {"product", "read_once product : 1", "buffer product", "no input"},
      {"softmax", "rfactor_online peak : 2 2 0", "block peak", "f16 or bf16"},
      {"quantized", "factor product : 8; compute_at offsets product.dots.k", "product.dots.k", "starts from offsets"},
      {"softmax", "rfactor_online total : 2 2", "block total", "not one maximum"},
      {"softmax", "rfactor_online peak : 0 2", "block peak", "0 parts"},
      {"product", "distribute store.i1 : 4 1  2 2", "store.i1.2", "same bits"},
      {"product", "pipeline product.i2 : 9", "product.i2", "9 turns ahead"},
      {"product", "unroll product.i2; pipeline product.i2 : 1", "product.i2", "already bound"},
      {"product", "cache_operand doubled : 0 0", "block doubled", "no sum of products"},
      {"product", "tensorize product.i0 product.i1 product.i2 absent", "absent", "no matrix instruction"},
      {"product", "tensorize product.i0 product.i1 product.i2 " + matrix, "product.i0", "16 turns"},
      {"tile", tile + "rfactor product.i2.0", "product.combine", "leave its instruction"},
      {"tile", tile + "reorder product.i1.0 product.i1.1", "product.", "leave its instruction"},
      {"tile", tile + "bind product.i1.0 : 2", "product.i1.0", "takes lanes"},
      {"tile", tile + "compute_at doubled product.i1.1", "product.i0", "not one perfect nest"},
  };
  for (const Misuse& misuse : misuses) {
    SCOPED_TRACE(misuse.steps);
    const schedule::Trace steps = steps_of(misuse.steps);
    const schedule::Trace legal(steps.begin(), steps.end() - 1);
    Schedule schedule(kernel_named(misuse.kernel));
    schedule.replay(legal);
    const std::string before = to_string(schedule.kernel());
    EXPECT_ERROR(schedule.apply(steps.back()), misuse.name, misuse.reason);
    EXPECT_EQ(to_string(schedule.kernel()), before);
    EXPECT_TRUE(schedule.trace() == legal);
  }
}

std::vector<std::string> binary_of(const Schedule& schedule, const target::Target& target) {
  compiler::KernelSet set(target);
  set.add("", [&] { return schedule.kernel(); });
  set.lower();
  return set.emit().modules;
}

TEST(Traces, ReplayFromTextToTheSameKernelAndBinary) {
  for (const char* name : {"cpu:x86-64-v3", "vulkan:subgroup-32"}) {
    const target::Target target = target::targets_named(name).front();
    for (const char* kernel : {"quantized", "softmax"}) {
      Schedule first(kernel_named(kernel), {{"gpu.tokens", 2}, {"cpu.tokens", 2}, {"chain.rows", 2}});
      apply_default_schedule(first, target);
      Schedule second(kernel_named(kernel));
      second.replay(schedule::parse_trace(serialize(first.trace())));
      EXPECT_TRUE(second.trace() == first.trace());
      EXPECT_EQ(to_string(second.kernel()), to_string(first.kernel()));
      EXPECT_TRUE(binary_of(second, target) == binary_of(first, target)) << name << ' ' << kernel;
    }
  }
}

TEST(Traces, RefuseOtherVersionsAndBadNumbers) {
  EXPECT_ERROR(schedule::parse_trace(""), "treadle-trace 1");
  EXPECT_ERROR(schedule::parse_trace("treadle-trace 2\n"), "treadle-trace 1");
  EXPECT_ERROR(steps_of("split store.i0 : 4x"), "'4x'", "whole number");
}

TEST(Decisions, OneForTheKernelBeatsOneForAllAndIsRecorded) {
  Schedule schedule(product_kernel(), {{"a", 2}, {"b", 2}, {"product6_product/b", 4}, {"other/c", 4}, {"d", 3}});
  EXPECT_EQ(schedule.choose("a", {1, 2, 4}, 1), 2);
  EXPECT_EQ(schedule.choose("b", {1, 2, 4}, 1), 4);
  EXPECT_EQ(schedule.choose("c", {1, 2, 4}, 1), 1);
  EXPECT_ERROR(schedule.choose("d", {1, 2, 4}, 1), "decision d", "1, 2, 4");
  EXPECT_EQ(serialize(schedule.trace()), "treadle-trace 1\nchoose a : 2\nchoose b : 4\nchoose c : 1\n");
}

}  // namespace
}  // namespace treadle::test
