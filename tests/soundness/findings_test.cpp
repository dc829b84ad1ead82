// Random schedules that once went wrong, made small.
#include "schedule/kernels.h"
#include "support/runners.h"
#include "support/testing.h"

namespace treadle::test {
namespace {

TEST(Findings, ARegistersIndexMayHaveANegativeConstantOnDevices) {
  ir::Graph graph("neighbours", 2);
  const ir::Tensor x = argument(graph, "x", {2, 8});
  const ir::Extent so_far([](ir::Axes i) { return i[1] + 1; });
  const ir::Tensor sums =
      graph.reduce("sums", ir::Reducer::kSum, {graph.count, 8, so_far}, [&](ir::Axes i) { return x(i[0], i[2]); });
  const ir::Kernel algorithm =
      storing(graph, 8, [&](ir::Axes i) { return sums(i[0], 7 - i[1]) + sums(i[0], max(i[1] - 1, 0)); });
  const Values arguments = random_arguments(algorithm);
  for (const Runner& runner : device_runners()) {
    const Values actual = run_on(runner, scheduled(algorithm, "compute_at sums store.i1"), arguments, 2);
    EXPECT_EQ(difference(interpreted(algorithm, arguments, 2), actual), "") << runner.name;
  }
}

// Only NVIDIA's Vulkan driver has shown this fault.
TEST(Findings, AnIndexMayRunBackwardsOnDevices) {
  ir::Graph graph("backwards", 2);
  const ir::Tensor x = argument(graph, "x", {2, 12});
  const ir::Kernel algorithm = storing(graph, 12, [&](ir::Axes i) { return x(i[0], 11 - i[1]); });
  const Values arguments = random_arguments(algorithm);
  for (const Runner& runner : device_runners()) {
    const Values actual = run_on(runner, scheduled(algorithm, ""), arguments, 2);
    EXPECT_EQ(difference(interpreted(algorithm, arguments, 2), actual), "") << runner.name;
  }
}

// One more turn would read before the tensor's start, which crashes lavapipe.
TEST(Findings, ALoopLoadsNothingPastItsEnd) {
  ir::Graph graph("backwards", 2);
  const ir::Tensor x = argument(graph, "x", {2, 16});
  const ir::Extent so_far([](ir::Axes i) { return i[1] + 1; });
  const ir::Tensor sums =
      graph.reduce("sums", ir::Reducer::kSum, {graph.count, 16, so_far}, [&](ir::Axes i) { return x(0, 15 - i[2]); });
  const ir::Kernel algorithm = storing(graph, 16, [&](ir::Axes i) { return sums(i[0], i[1]); });
  const Values arguments = random_arguments(algorithm);
  for (const Runner& runner : device_runners()) {
    const Values actual = run_on(runner, scheduled(algorithm, "compute_at sums store.i0"), arguments, 2);
    EXPECT_EQ(difference(interpreted(algorithm, arguments, 2), actual), "") << runner.name;
  }
}

// The length names the part, but neither the factor does, nor the length in whole steps.
TEST(Findings, AStagedFactorFollowsTheLengthOfItsPart) {
  const ir::Kernel algorithm = product_kernel();
  const ir::Kernel kernel = scheduled(algorithm, "split_sum product : 12; stage_factors product.partial : 8");
  const Values arguments = random_arguments(algorithm);
  EXPECT_EQ(difference(interpreted(algorithm, arguments, 2), interpreted(kernel, arguments, 2)), "");
}

TEST(Findings, AFullTileFollowsTheIndexThatPlacesIt) {
  ir::Graph graph("gather", 2);
  const ir::Tensor x = argument(graph, "x", {2, 3});
  const ir::Tensor ids = argument(graph, "ids", {3}, ir::Type::kI32);
  const ir::Kernel algorithm = storing(graph, 3, [&](ir::Axes i) { return x(i[0], ids(i[1])); });
  const ir::Kernel kernel = scheduled(
      algorithm,
      "cache_read ids store; compute_at ids.copy store.i1; cache_read x store; compute_at x.copy store.i1 : 1");
  const Values arguments = random_arguments(algorithm);
  EXPECT_EQ(difference(interpreted(algorithm, arguments, 2), interpreted(kernel, arguments, 2)), "");
}

}  // namespace
}  // namespace treadle::test
