#include "codegen/value_cache.h"

#include <gtest/gtest.h>

#include "codegen/lane_kernels.h"

namespace treadle::test {
namespace {

using ir::Expr;
using ir::Type;

class ValueCache : public ::testing::Test {
 protected:
  ValueCache() {
    cache.insert(from_global, 1);
    cache.insert(from_shared, 2);
  }

  bool holds(const Expr& expr) const { return cache.find(expr) != nullptr; }

  codegen::ValueCache<int> cache{
      lane_kernel({output("global", Type::kI32, 8), local("shared", Type::kI32, 8, ir::Scope::kShared)}, {})};
  Expr from_global = word_at("global", 0) * 3;
  Expr from_shared = word_at("global", word_at("shared", 0));
};

TEST_F(ValueCache, AStoreDropsOnlyWhatReadsItsBuffer) {
  cache.stored("shared");
  EXPECT_TRUE(holds(from_global));
  EXPECT_FALSE(holds(from_shared));
  cache.insert(from_shared, 3);
  EXPECT_EQ(*cache.find(from_shared), 3);
}

TEST_F(ValueCache, ABarrierDropsWhatReadsSharedMemory) {
  cache.barrier();
  EXPECT_TRUE(holds(from_global));
  EXPECT_FALSE(holds(from_shared));
}

TEST_F(ValueCache, ABranchTakesItsValuesWithItAndRestoresNoStaleOne) {
  cache.enter_branch();
  cache.insert(from_global + 1, 3);
  cache.stored("shared");
  cache.insert(from_shared, 4);
  cache.leave();
  EXPECT_TRUE(holds(from_global));
  EXPECT_FALSE(holds(from_global + 1));
  EXPECT_FALSE(holds(from_shared));
}

TEST_F(ValueCache, ALoopDropsAtItsStartWhatItWillChange) {
  const ir::Statement loop =
      serial_loop("i", 4, [](const Expr& i) { return ir::Body{when(i < 2, {{ir::Barrier{}}})}; });
  cache.enter_loop(*loop.as<ir::Loop>());
  EXPECT_TRUE(holds(from_global));
  EXPECT_FALSE(holds(from_shared));
}

TEST_F(ValueCache, TheElementsOfAWideLoadShareAnEntry) {
  const auto wide = [](const char* buffer, int index, int width, int element) {
    return ir::make(
        ir::Node{.op = ir::Op::kLoad, .width = width, .integer = element, .name = buffer, .args = {Expr(index)}});
  };
  cache.insert_wide(wide("global", 4, 4, 0), 5);
  EXPECT_NE(cache.find_wide(wide("global", 4, 4, 3)), nullptr);
  EXPECT_EQ(cache.find_wide(wide("global", 0, 4, 0)), nullptr);
  EXPECT_EQ(cache.find_wide(wide("global", 4, 2, 0)), nullptr);
  EXPECT_EQ(cache.find_wide(wide("shared", 4, 4, 0)), nullptr);
  cache.stored("global");
  EXPECT_EQ(cache.find_wide(wide("global", 4, 4, 0)), nullptr);
}

}  // namespace
}  // namespace treadle::test
