#include "ir/print.h"

#include <cmath>
#include <set>

#include "ir/kernels.h"
#include "support/testing.h"

namespace treadle::ir {
namespace {

Kernel row_sums() {
  const Expr n = variable("n", {1, 4});
  const Expr i = counter("i", 4);
  const Expr k = counter("k", 8);
  return {"sums",
          Stage::kScheduled,
          {input("x", 0, {4, 8}), output("y", 1, {4}, Type::kF16)},
          {n},
          {loop(i, {loop(k, {block({"y", {i}, at("x", {i, k}) * 2, Reducer::kSum, 0.0F}, k < 7)}, {.reduces = "y"})},
                {.extent = n, .kind = LoopKind::kGroup})}};
}

TEST(Print, ShowsAKernel) {
  EXPECT_EQ(to_string(row_sums()), R"(kernel sums(n in 1..4): scheduled
  x: f32[4, 8] global argument 0
  y: f16[4] global argument 1 written
  for i in groups(n):
    for k in range(8) reduces y:
      block y if k < 7:
        y[i] += x[i, k] * 2.0 from 0.0
)");
}

TEST(Print, ShowsAPerLaneKernel) {
  const Expr thread = counter(kThreadId, 32);
  const Expr wide = make({.op = Op::kLoad, .width = 4, .integer = 1, .name = "s", .args = {thread * 4}});
  const Kernel kernel{.name = "lanes",
                      .stage = Stage::kPerLane,
                      .buffers = {{"s", Type::kF32, {128}, Scope::kShared}},
                      .body = {when(thread < 8, {{Store{"s", Type::kU8, thread * 2, {wide, 1}}}}), {Barrier{}}},
                      .groups = 2,
                      .threads = 32,
                      .subgroup_size = 8};
  EXPECT_EQ(to_string(kernel), R"(kernel lanes(): per-lane
  launch groups=2 threads=32 subgroup=8
  s: f32[128] shared
  if thread < 8:
    s.u8[thread * 2] = s.i32[thread * 4]{1 of 4}, 1
  barrier
)");
}

TEST(Print, TellsApartKernelsThatDifferInOneField) {
  const auto outer = [](Kernel& k) -> Loop& { return *k.body[0].as<Loop>(); };
  const auto inner = [&](Kernel& k) -> Loop& { return *outer(k).body[0].as<Loop>(); };
  const auto sum = [&](Kernel& k) -> Assignment& { return inner(k).body[0].as<Block>()->assignments[0]; };
  const std::vector<std::function<void(Kernel&)>> changes = {
      [](Kernel&) {},
      [](Kernel& k) { k.scalars[0] = variable("n", {0, 4}); },
      [](Kernel& k) { k.buffers[0].type = Type::kBF16; },
      [](Kernel& k) { k.buffers[0].byte_offset = 256; },
      [](Kernel& k) { k.buffers[0].prefetch_bytes = 64; },
      [](Kernel& k) { k.buffers[0].layout = {{{1, 1, 8}, {0, 1, 4}}}; },
      [](Kernel& k) { k.buffers[0].layout = {{{1, 1, 8}, {0, 1, 4}}, 1, 0}; },
      [](Kernel& k) { k.buffers[0].layout = {{{1, 1, 8, 1}, {0, 1, 4}}}; },
      [](Kernel& k) { k.threads = 2; },
      [&](Kernel& k) { outer(k).locals = {"x"}; },
      [&](Kernel& k) { inner(k).thread_stride = 2; },
      [&](Kernel& k) { inner(k).variable = counter("k", 9); },
      [&](Kernel& k) { sum(k).indices = {counter("i", 3)}; },
      [&](Kernel& k) { sum(k).reducer = Reducer::kMax; },
      [&](Kernel& k) { sum(k).initial = -0.0F; },
      [&](Kernel& k) { sum(k).initial = {}; },
  };
  std::set<std::string> texts;
  for (const auto& change : changes) {
    Kernel kernel = row_sums();
    change(kernel);
    EXPECT_TRUE(texts.insert(to_string(kernel)).second) << to_string(kernel);
  }
}

TEST(Print, BracketsOnlyWhereGroupingNeedsIt) {
  const Expr a = at("a", {});
  const Expr b = at("b", {});
  EXPECT_EQ(to_string(a + b + a * b), "a[] + b[] + a[] * b[]");
  EXPECT_EQ(to_string(a + (b + a) * b), "a[] + (b[] + a[]) * b[]");
  EXPECT_EQ(to_string(a - (b - a)), "a[] - (b[] - a[])");
  EXPECT_EQ(to_string((a < b) & (b < a)), "(a[] < b[]) & (b[] < a[])");
}

TEST(Print, FloatsRoundTrip) {
  for (const float value : {0.1F, std::nextafter(1.0F, 2.0F), 1e30F, 16777216.0F, -INFINITY}) {
    EXPECT_EQ(std::stof(to_string(Expr(value))), value);
  }
  EXPECT_NE(to_string(Expr(1.0F)), to_string(Expr(1)));
}

TEST(Print, GrowsWithTheDagAndNotTheTree) {
  Expr value = at("x", {});
  for (int i = 0; i < 60; ++i) value = exp(value) * sin(value);
  EXPECT_LT(to_string(value).size(), 60 * 60);
}

}  // namespace
}  // namespace treadle::ir
