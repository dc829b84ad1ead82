#include "ir/kernels.h"
#include "support/testing.h"

namespace treadle::ir {
namespace {

using Floats = std::vector<float>;

class InterpretBlocks : public ::testing::Test {
 protected:
  Kernel kernel_of(Body body) const {
    return {"k", Stage::kScheduled, {input("x", 0, {4}), output("y", 1, {4}), {"t", Type::kF32, {4}}}, {n}, body};
  }

  // x is 1, 2, 3, 4 and y starts as 9s.
  Floats y_after(Body body, int32_t count = 4) const {
    Floats x = {1, 2, 3, 4};
    Floats y(4, 9);
    run(kernel_of(std::move(body)), {count}, x, y);
    return y;
  }

  const Expr n = variable("n", {0, 4});
  const Expr i = counter("i", 4);
  const Expr k = counter("k", 4);
  const Loop groups{.kind = LoopKind::kGroup};
};

TEST_F(InterpretBlocks, StartsAReductionBeforeItsOutermostLoop) {
  const Statement add = block({"y", {i}, at("x", {k}) * at("x", {i}), Reducer::kSum, 100.0F}, (i < 3) & (0 < k));
  const Statement inside = loop(i, {loop(k, {add}, {.extent = n, .reduces = "y"})});
  const Statement outside = loop(k, {loop(i, {add})}, {.extent = n, .reduces = "y"});
  for (const Statement& nest : {inside, outside}) {
    EXPECT_EQ(y_after({nest}), (Floats{109, 118, 127, 9}));
    EXPECT_EQ(y_after({nest}, 0), (Floats{100, 100, 100, 9}));
  }
}

TEST_F(InterpretBlocks, StartsAReductionOnceWhateverItsLoops) {
  const Statement add = block({"y", {0}, at("x", {k}), Reducer::kSum, 0.0F});
  EXPECT_EQ(y_after({loop(i, {loop(k, {add}, {.reduces = "y"})}, {.reduces = "y"})})[0], 40);
  EXPECT_EQ(y_after({loop(i, {block({"y", {i}, at("x", {i}), Reducer::kMax, 2.5F})})}), (Floats{2.5, 2.5, 3, 4}));
  EXPECT_EQ(y_after({loop(k, {block({"y", {0}, at("x", {k}), Reducer::kSum})}, {.reduces = "y"})})[0], 19);
}

TEST_F(InterpretBlocks, EvaluatesAWholeBlockBeforeStoring) {
  const Statement swap{Block{.name = "swap", .assignments = {{"y", {0}, 1.0F}, {"y", {1}, at("y", {0}) + 1}}}};
  EXPECT_EQ(y_after({swap}), (Floats{1, 10, 9, 9}));
}

TEST_F(InterpretBlocks, FindsArgumentsThroughOffsetLayoutAndBits) {
  const Expr row = counter("row", 2);
  Buffer packed = output("q", 0, {2, 4}, Type::kU4);
  packed.layout = {{{1, 1, 4}, {0, 1, 2}}, 1, 0};
  packed.byte_offset = 256;
  const Expr twice = load("q", Type::kU4, {1, k}) * 2;
  const Kernel kernel{
      "k",
      Stage::kAlgorithm,
      {packed, output("y", 1, {4}, Type::kI32)},
      {},
      {loop(row, {loop(i, {block({"q", {row, i}, row * 8 + i + 16})})}), loop(k, {block({"y", {k}, twice})})}};
  std::vector<uint8_t> bytes(260, 0xFF);
  std::vector<int32_t> y(4);
  run(kernel, {}, bytes, y);
  EXPECT_EQ(std::vector(bytes.begin() + 255, bytes.end()), (std::vector<uint8_t>{0xFF, 0x80, 0x19, 0xA2, 0x3B}));
  EXPECT_EQ(y, (std::vector<int32_t>{16, 18, 20, 22}));
}

TEST_F(InterpretBlocks, NarrowsOwnBuffers) {
  Kernel kernel = kernel_of({block({"t", {0}, at("x", {0})}), block({"y", {0}, load("t", Type::kF16, {0})})});
  kernel.buffer("t").type = Type::kF16;
  Floats x = {2049};
  Floats y = {0};
  run(kernel, {0}, x, y);
  EXPECT_EQ(y[0], 2048);
}

TEST_F(InterpretBlocks, LetsTilesOverhang) {
  const Statement stage = loop(i, {block({"t", {i}, at("x", {i + 1}) * 2})});
  const Expr staged = at("t", {k});
  EXPECT_EQ(y_after({stage, loop(k, {block({"y", {k}, select(k < 3, staged, 0.0F)})})}), (Floats{4, 6, 8, 0}));
  EXPECT_EQ(y_after({stage, loop(k, {block({"y", {k}, staged}, (5 < staged) & (k < 3))})}), (Floats{9, 6, 8, 9}));
  EXPECT_ERROR(y_after({stage, loop(k, {block({"y", {k}, staged})})}), "kernel k", "block y at k = 3", "argument y[3]");
}

TEST_F(InterpretBlocks, RefusesPoisonThatSteers) {
  const Expr unwritten = to_int(at("t", {0}));
  EXPECT_ERROR(y_after({block({"y", {0}, 1.0F}, unwritten < 1)}), "unspecified", "guard");
  EXPECT_ERROR(y_after({loop(i, {}, {.extent = unwritten})}), "loop i", "extent");
  EXPECT_ERROR(y_after({block({"t", {unwritten}, 1.0F})}), "index of a store");
  EXPECT_ERROR(y_after({block({"y", {0}, at("x", {unwritten})})}), "argument y[0]");
  EXPECT_ERROR(y_after({block({"t", {0}, 1.0F, Reducer::kSum}), block({"y", {0}, at("t", {0})})}), "argument y[0]");
}

TEST_F(InterpretBlocks, ForgetsLocalsAtEachTurn) {
  const Body body = {block({"t", {0}, 5.0F}, i < 1), block({"y", {i}, at("t", {0})})};
  EXPECT_EQ(y_after({loop(i, body)}), Floats(4, 5));
  EXPECT_ERROR(y_after({loop(i, body, {.locals = {"t"}})}), "i = 1", "unspecified");
}

TEST_F(InterpretBlocks, KeepsEverythingInBounds) {
  EXPECT_ERROR(y_after({loop(i, {block({"t", {i + 1}, 0.0F})})}), "t[4]", "outside the shape");
  EXPECT_ERROR(y_after({loop(i, {block({"y", {0}, to_float(i)})}, {.extent = 5})}), "i is 4", "bounds 0..3");
  EXPECT_ERROR(y_after({}, 5), "scalar n is 5");
  Floats few(2);
  const Kernel copy = kernel_of({loop(i, {block({"y", {i}, at("x", {i})})})});
  EXPECT_ERROR(run(copy, {0}, few, few), "x[2]", "past the end of argument 0");
  EXPECT_ERROR(run(copy, {0}, few), "takes 2 arguments");
}

TEST_F(InterpretBlocks, FindsRacesBetweenGroups) {
  EXPECT_ERROR(y_after({loop(i, {block({"y", {i / 2}, 1.0F})}, groups)}), "race", "writes y[0]", "group wrote");
  EXPECT_ERROR(y_after({loop(i, {block({"y", {i}, at("y", {0})})}, groups)}), "race", "reads y[0]", "group wrote");
  EXPECT_ERROR(y_after({loop(i, {block({"y", {i}, at("y", {3})})}, groups)}), "race", "writes y[3]", "group read");
  EXPECT_ERROR(y_after({loop(i, {loop(k, {block({"t", {k}, 1.0F})}, groups)}, groups)}), "race", "i = 1, k = 0");
}

TEST_F(InterpretBlocks, LetsGroupsShareAcrossLaunchesAndReuseLocals) {
  const Statement fill = block({"t", {i}, at("x", {i})});
  EXPECT_EQ(y_after({loop(i, {fill}, groups), loop(k, {block({"y", {k}, at("t", {3 - k}) + at("y", {k})})}, groups)}),
            (Floats{13, 12, 11, 10}));
  const Body body = {block({"t", {0}, at("x", {i})}), block({"y", {i}, at("t", {0})})};
  EXPECT_EQ(y_after({loop(i, body, {.kind = LoopKind::kGroup, .locals = {"t"}})}), (Floats{1, 2, 3, 4}));
}

}  // namespace
}  // namespace treadle::ir
