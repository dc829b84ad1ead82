#include "runtime/drivers/vulkan/heaps.h"

#include <gmock/gmock.h>

#include "runtime/drivers/vulkan/free_list.h"

namespace treadle::runtime::vulkan {
namespace {

using ::testing::ElementsAre;

constexpr uint64_t kGiB = uint64_t{1} << 30U;
constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags kMapped = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkMemoryPropertyFlags kCached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

TEST(Heaps, ADiscreteGpuCountsOnlyItsOwnMemory) {
  const Heaps heaps{.heaps = {{80 * kGiB, 78 * kGiB}, {96 * kGiB, 96 * kGiB}, {kGiB / 4, kGiB / 4}},
                    .types = {{0, 1}, {kLocal | kMapped, 2}, {kLocal, 0}, {kMapped, 1}, {kMapped | kCached, 1}}};
  EXPECT_THAT(heaps.types_for(Memory::kDevice), ElementsAre(2, 1, 0));
  EXPECT_THAT(heaps.types_for(Memory::kDevice, 0b11110), ElementsAre(2, 1, 3));
  EXPECT_THAT(heaps.types_for(Memory::kHost), ElementsAre(4, 1));
  EXPECT_EQ(heaps.free_bytes(DeviceKind::kDiscreteGpu), 78 * kGiB);
}

TEST(Heaps, AnIntegratedGpuCountsBothHeaps) {
  const Heaps heaps{.heaps = {{8 * kGiB, 7 * kGiB}, {kGiB, kGiB}},
                    .types = {{kLocal | VK_MEMORY_PROPERTY_PROTECTED_BIT, 1},
                              {kLocal, 1},
                              {kMapped, 0},
                              {kLocal | kMapped, 1},
                              {kMapped | kCached, 0}}};
  EXPECT_THAT(heaps.types_for(Memory::kDevice), ElementsAre(1, 2));
  EXPECT_EQ(heaps.free_bytes(DeviceKind::kIntegratedGpu), 8 * kGiB);
}

TEST(FreeList, JoinsNeighboursOnBothSides) {
  FreeList list(40);
  for (const uint64_t offset : {0, 10, 20, 30}) EXPECT_EQ(list.take(10), offset);
  EXPECT_EQ(list.take(1), std::nullopt);
  list.give_back(0, 10);
  list.give_back(20, 10);
  EXPECT_EQ(list.take(20), std::nullopt);
  list.give_back(10, 10);
  EXPECT_FALSE(list.all_free());
  EXPECT_EQ(list.take(30), 0);
  list.give_back(30, 10);
  list.give_back(0, 30);
  EXPECT_TRUE(list.all_free());
}

}  // namespace
}  // namespace treadle::runtime::vulkan
