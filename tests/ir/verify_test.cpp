#include "ir/verify.h"

#include "ir/kernels.h"
#include "support/testing.h"

namespace treadle::ir {
namespace {

class Verify : public ::testing::Test {
 protected:
  static void check(Stage stage, Body body, std::vector<Buffer> more = {}) {
    Kernel kernel{"k", stage, {input("x", 0, {4}), output("y", 1, {4})}, {variable("n", {0, 4})}, std::move(body)};
    kernel.groups = 1;
    kernel.buffers.insert(kernel.buffers.end(), more.begin(), more.end());
    verify(kernel);
  }
  static void scheduled(Body body, std::vector<Buffer> more = {}) { check(Stage::kScheduled, body, more); }
  static void per_lane(Body body, std::vector<Buffer> more = {}) { check(Stage::kPerLane, body, more); }
  static Statement set(const Expr& value) { return block({"y", {0}, value}); }
  static Loop threads(int64_t stride) { return {.kind = LoopKind::kThread, .thread_stride = stride}; }

  const Expr i = counter("i", 4);
  const Expr j = counter("j", 4);
  const Expr n = variable("n", {0, 4});
  const Buffer own{"t", Type::kF32, {4}};
  const Statement copy = block({"y", {i}, at("x", {i})});
};

TEST_F(Verify, NamesAreUnique) {
  EXPECT_ERROR(scheduled({loop(i, {}), loop(i, {})}), "kernel k", "loop i", "another loop");
  EXPECT_ERROR(scheduled({set(1.0F), set(2.0F)}), "block y", "another block");
  EXPECT_ERROR(scheduled({}, {own, own}), "buffer t", "another buffer");
  EXPECT_ERROR(scheduled({loop(n, {})}), "loop n", "already in scope");
  EXPECT_NO_THROW(per_lane({loop(i, {}), loop(i, {})}));
  EXPECT_ERROR(per_lane({loop(i, {loop(i, {})})}), "loop i", "already in scope");
}

TEST_F(Verify, VariablesAndBuffersAreInScope) {
  EXPECT_ERROR(scheduled({loop(i, {}), copy}), "block y", "variable i is not in scope");
  EXPECT_ERROR(scheduled({loop(i, {}, {.extent = i})}), "variable i is not in scope");
  EXPECT_ERROR(scheduled({set(at("t", {0}))}), "t is not declared");
  EXPECT_NO_THROW(scheduled({loop(i, {set(at("t", {0}))}, {.locals = {"t"}})}, {own}));
  EXPECT_ERROR(scheduled({loop(i, {}, {.locals = {"t"}}), set(at("t", {0}))}, {own}), "t is used outside");
  EXPECT_ERROR(scheduled({loop(i, {}, {.locals = {"x"}})}), "buffer x", "cannot be a loop's local");
}

TEST_F(Verify, RanksTypesAndLayoutsMatch) {
  EXPECT_ERROR(scheduled({set(at("x", {0, 0}))}), "x has rank 1", "2 indices");
  EXPECT_ERROR(scheduled({set(load("x", Type::kF16, {0}))}), "holds f32", "loaded as f16");
  EXPECT_ERROR(scheduled({set(1)}), "value for y is i32, not f32");
  EXPECT_ERROR(scheduled({block({"y", {0}, 1.0F}, n)}), "guard is i32");
  EXPECT_ERROR(scheduled({}, {{.name = "t", .shape = {4}, .layout = {{{0, 1, 2}}}}}), "buffer t", "layout");
  EXPECT_ERROR(per_lane({{Store{"y", Type::kF32, 0, {1}}}}), "store to y", "is i32, not f32");
}

TEST_F(Verify, InputsAreNotWritten) {
  EXPECT_ERROR(scheduled({block({"x", {0}, 1.0F})}), "argument x", "not marked as written");
  EXPECT_ERROR(per_lane({store("x", 0, 1.0F)}), "argument x", "not marked as written");
}

TEST_F(Verify, ReductionLoopsPickNeitherTheElementNorItsStart) {
  const auto sum = [&](const char* buffer, const Expr& index, const Expr& initial, std::vector<std::string> locals) {
    const Statement add = block({buffer, {index}, at("x", {i}), Reducer::kSum, initial});
    scheduled({loop(i, {add}, {.reduces = buffer, .locals = locals})}, {own});
  };
  EXPECT_NO_THROW(sum("t", 0, 0.0F, {}));
  EXPECT_ERROR(sum("y", i, 0.0F, {}), "index of y", "reduction loop i");
  EXPECT_ERROR(sum("y", 0, to_float(i), {}), "initial value of y", "reduction loop i");
  EXPECT_ERROR(sum("t", 0, 0.0F, {"t"}), "t does not outlive");
  EXPECT_ERROR(scheduled({loop(i, {copy}, {.reduces = "z"})}), "loop i", "block z");
}

TEST_F(Verify, BoundLoopsFitTheHardware) {
  for (const LoopKind kind : {LoopKind::kThread, LoopKind::kVector, LoopKind::kUnrolled}) {
    EXPECT_ERROR(scheduled({loop(i, {}, {.extent = n, .kind = kind})}), "loop i", "constant extent");
  }
  EXPECT_ERROR(scheduled({loop(counter("i", 6), {}, threads(1))}), "powers of two");
  EXPECT_ERROR(scheduled({loop(i, {}, threads(3))}), "powers of two");
  EXPECT_NO_THROW(scheduled({loop(i, {loop(j, {}, threads(4))}, threads(1))}));
  EXPECT_ERROR(scheduled({loop(i, {loop(j, {}, threads(2))}, threads(1))}), "loop j", "shares bits", "loop i");
  EXPECT_ERROR(scheduled({loop(i, {loop(j, {}, {.kind = LoopKind::kGroup})})}), "loop j", "outermost");
}

TEST_F(Verify, AnAlgorithmIsPerfectSerialNests) {
  EXPECT_NO_THROW(check(Stage::kAlgorithm, {loop(i, {copy})}));
  EXPECT_ERROR(check(Stage::kAlgorithm, {loop(i, {copy}, {.kind = LoopKind::kGroup})}), "serial");
  EXPECT_ERROR(check(Stage::kAlgorithm, {loop(i, {copy, block({"t", {i}, 0.0F})})}, {own}), "perfect");
}

TEST_F(Verify, PerLaneConstructsComeNoEarlier) {
  const Expr wide = make({.op = Op::kLoad, .stored = Type::kF32, .width = 4, .name = "x", .args = {0}});
  const Expr total = make({.op = Op::kLaneReduce, .reducer = Reducer::kSum, .width = 2, .integer = 1, .args = {1.0F}});
  for (const Statement& early : {set(wide), set(total), when(n < 2, {}), store("y", 0, 1.0F), Statement{Barrier{}}}) {
    EXPECT_ERROR(scheduled({early}), "before the per-lane stage");
  }
}

TEST_F(Verify, PerLaneKernelsAreFlat) {
  EXPECT_ERROR(per_lane({set(1.0F)}), "no blocks");
  EXPECT_ERROR(per_lane({}, {input("w", 2, {4, 4})}), "buffer w", "one dimension");
  EXPECT_ERROR(per_lane({}, {input("w", 2, {4}, Type::kU4)}), "buffer w", "u4");
  EXPECT_ERROR(per_lane({store("y", load("x", Type::kU2, {0}), 1.0F)}), "u2");
  EXPECT_ERROR(per_lane({}, {own}), "buffer t", "must be an argument");
  EXPECT_ERROR(per_lane({loop(i, {}, threads(1))}), "serial or vector");
  EXPECT_ERROR(per_lane({loop(i, {loop(j, {})}, {.kind = LoopKind::kVector})}), "loop j", "innermost");
}

}  // namespace
}  // namespace treadle::ir
