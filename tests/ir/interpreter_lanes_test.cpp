#include <numeric>

#include "ir/kernels.h"
#include "support/testing.h"

namespace treadle::ir {
namespace {

using Words = std::vector<int32_t>;

Expr word(std::string buffer, const Expr& index) { return load(std::move(buffer), Type::kI32, {index}); }

Expr lane_sum(const Expr& value, int width, int64_t stride) {
  return make({.op = Op::kLaneReduce, .reducer = Reducer::kSum, .width = width, .integer = stride, .args = {value}});
}

class InterpretLanes : public ::testing::Test {
 protected:
  // x is 1, 2, ... and y starts as zeros; each has a word for each thread.
  Words y_after(Body body) const {
    const Kernel kernel{.name = "k",
                        .stage = Stage::kPerLane,
                        .buffers = {input("x", 0, {threads}, Type::kI32),
                                    output("y", 1, {threads}, Type::kI32),
                                    {"s", Type::kI32, {threads}, Scope::kShared},
                                    {"r", Type::kI32, {1}, Scope::kRegister}},
                        .body = std::move(body),
                        .groups = groups,
                        .threads = threads,
                        .subgroup_size = subgroup_size};
    Words x(threads);
    Words y(threads);
    std::iota(x.begin(), x.end(), 1);
    run(kernel, {}, x, y);
    return y;
  }

  int groups = 1;
  int threads = 4;
  int subgroup_size = 4;
  const Expr thread = counter(kThreadId, 4);
  const Expr group = counter(kGroupId, 2);
  const Expr i = counter("i", 4);
  const Expr mine = word("x", thread);
  const Statement barrier{Barrier{}};
  const Statement share = store("s", thread, mine);
  const Statement reverse = store("y", thread, word("s", 3 - thread));
};

TEST_F(InterpretLanes, GivesEachThreadItsOwnRegistersAndTurns) {
  const Statement add = store("r", 0, word("r", 0) + word("x", i));
  const Statement finish = store("y", thread, word("r", 0));
  EXPECT_EQ(y_after({store("r", 0, 0), loop(i, {add}, {.extent = thread + 1}), finish}), (Words{1, 3, 6, 10}));
  EXPECT_ERROR(y_after({when(thread < 2, {store("r", 0, 0)}), finish}), "thread 2", "unspecified", "y[2]");
}

TEST_F(InterpretLanes, NeedsABarrierBetweenThreadsThatShare) {
  EXPECT_EQ(y_after({share, barrier, reverse, barrier, share}), (Words{4, 3, 2, 1}));
  EXPECT_EQ(y_after({share, store("y", thread, word("s", thread))}), (Words{1, 2, 3, 4}));
  EXPECT_ERROR(y_after({share, reverse}), "race", "thread 0", "reads byte 12 of s", "thread 3 wrote");
  EXPECT_ERROR(y_after({share, barrier, reverse, share}), "race", "writes byte 0 of s", "thread 3 read");
  EXPECT_ERROR(y_after({store("s", 0, mine)}), "race", "another value");
  EXPECT_EQ(y_after({store("s", 0, 7), barrier, store("y", thread, word("s", 0))}), Words(4, 7));
  EXPECT_ERROR(y_after({when(thread < 3, {barrier})}), "only 3 of 4 threads reach a barrier");
}

TEST_F(InterpretLanes, FindsRacesInGlobalMemory) {
  EXPECT_EQ(y_after({store("y", 0, 7)})[0], 7);
  EXPECT_ERROR(y_after({store("y", 0, mine)}), "race", "another value");
  EXPECT_ERROR(y_after({store("y", 0, word("y", 0) + 1)}), "race", "also updated");
  groups = 2;
  EXPECT_ERROR(y_after({store("y", thread, group)}), "group 1", "race", "another group");
  EXPECT_ERROR(y_after({when(thread < 1, {store("y", group, word("y", 0))})}), "group 1", "unspecified");
}

TEST_F(InterpretLanes, ForgetsOwnMemoryBetweenGroupsAndLocalsBetweenTurns) {
  const Body body = {when(i < 1, {store("r", 0, 5)}), store("y", thread, word("r", 0))};
  EXPECT_EQ(y_after({loop(i, body)}), Words(4, 5));
  EXPECT_ERROR(y_after({loop(i, body, {.locals = {"r"}})}), "i = 1", "unspecified");
  groups = 2;
  EXPECT_ERROR(y_after({when(group < 1, {share}), barrier, reverse}), "group 1", "unspecified");
}

TEST_F(InterpretLanes, ReinterpretsBytes) {
  threads = 1;
  EXPECT_EQ(y_after({{Store{"y", Type::kF16, 0, {1.0F, 0x1234}}}})[0], 0x12343C00);
  EXPECT_EQ(y_after({{Store{"y", Type::kI8, 2, {-2.0F, 0x101}}}})[0], 0x01FE0000);
  EXPECT_EQ(y_after({store("s", 0, 0x8000), store("y", 0, load("s", Type::kI8, {1}))})[0], -128);
}

TEST_F(InterpretLanes, ExtractsTheWrittenBitsOfAWord) {
  threads = 1;
  const auto from_upper_half = [&](const Expr& value) {
    return y_after({{Store{"s", Type::kF16, 1, {-2.0F}}}, store("y", 0, value)})[0];
  };
  const Expr partial = word("s", 0);
  EXPECT_EQ(from_upper_half((partial >> 24) & 0xFF), 0xC0);
  EXPECT_EQ(from_upper_half((partial | 0xFFFF) & 0xFFFFFF), 0xFFFF);
  EXPECT_EQ(from_upper_half(make(Op::kSignExtend, {partial >> 16}, 16)), -0x4000);
  EXPECT_EQ(from_upper_half(to_int(make(Op::kHalfToFloat, {partial}, 1))), -2);
  EXPECT_ERROR(from_upper_half(partial >> 15), "unspecified");
  EXPECT_ERROR(from_upper_half(to_int(make(Op::kHalfToFloat, {partial}, 0))), "unspecified");
}

TEST_F(InterpretLanes, ChecksEveryAccess) {
  const auto pair = [](const Expr& index) {
    return make({.op = Op::kLoad, .width = 2, .integer = 1, .name = "x", .args = {index}});
  };
  EXPECT_EQ(y_after({store("y", thread, pair(thread / 2 * 2))}), (Words{2, 2, 4, 4}));
  EXPECT_ERROR(y_after({store("y", thread, pair(thread))}), "x[1]", "not aligned");
  EXPECT_ERROR(y_after({{Store{"y", Type::kI32, 1, {0, 0}}}}), "y[1]", "not aligned");
  EXPECT_ERROR(y_after({store("y", thread, select(thread < 3, word("x", thread + 1), 0))}), "x[4]", "out of bounds");
  EXPECT_ERROR(y_after({store("r", thread, 0)}), "r[1]", "out of bounds");
  EXPECT_ERROR(y_after({store("r", 0, word("x", word("s", 0)))}), "index of a load of x");
  EXPECT_NO_THROW(y_after({store("r", 0, word("x", word("s", 0) & 3))}));
}

TEST_F(InterpretLanes, ReducesOverADigitOfTheThreadId) {
  EXPECT_EQ(y_after({store("y", thread, lane_sum(mine, 2, 1))}), (Words{3, 3, 7, 7}));
  EXPECT_EQ(y_after({store("y", thread, lane_sum(mine, 2, 2))}), (Words{4, 6, 4, 6}));
  EXPECT_EQ(y_after({when(1 < thread, {store("y", thread, lane_sum(mine, 2, 1))})}), (Words{0, 0, 7, 7}));
  EXPECT_ERROR(y_after({when(thread < 3, {store("r", 0, lane_sum(mine, 2, 1))})}), "thread 3", "not active");
  EXPECT_ERROR(y_after({when(0 < thread, {store("r", 0, lane_sum(mine, 2, 1))})}), "thread 0", "not active");
  subgroup_size = 2;
  EXPECT_ERROR(y_after({store("r", 0, lane_sum(mine, 2, 2))}), "another subgroup");

  threads = 128;
  subgroup_size = 64;
  const Expr id = counter(kThreadId, 128);
  EXPECT_EQ(y_after({store("y", id, lane_sum(word("x", id), 64, 1))})[127], 64 * 64 + 2080);
}

TEST_F(InterpretLanes, RunsAVectorLoopAStatementAtATime) {
  const auto across = [&](Body body) { return when(thread < 1, {loop(i, body, {.kind = LoopKind::kVector})}); };
  const Statement copy = store("y", i, word("x", i));
  EXPECT_EQ(y_after({across({copy, store("y", i, word("y", 3 - i))})}), (Words{4, 3, 2, 1}));
  EXPECT_EQ(y_after({across({when(i < 2, {copy})})}), (Words{1, 2, 0, 0}));
  EXPECT_EQ(y_after({across({store("y", 0, word("y", 0) + lane_sum(word("x", i), 4, 1))})})[0], 10);
  EXPECT_ERROR(y_after({across({store("y", 0, i)})}), "i = 1", "different values");
}

}  // namespace
}  // namespace treadle::ir
