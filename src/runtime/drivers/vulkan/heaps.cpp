#include "runtime/drivers/vulkan/heaps.h"

#include <algorithm>
#include <set>

namespace treadle::runtime::vulkan {
namespace {

constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags kMapped = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkMemoryPropertyFlags kCached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

// Any other flag (protected, lazy, uncached on the device) marks memory for a special purpose.
bool suits(Memory memory, VkMemoryPropertyFlags flags) {
  return (flags & ~(kLocal | kMapped | kCached)) == 0 && (memory == Memory::kDevice || (flags & kMapped) == kMapped);
}

// Lower is better. Memory that is both local and mapped may be a small window, so neither use prefers it.
int rank(Memory memory, VkMemoryPropertyFlags flags) {
  const bool local = (flags & kLocal) != 0;
  if (memory == Memory::kDevice) return (local ? 0 : 2) + ((flags & kMapped) != 0 ? 1 : 0);
  // The host reads uncached memory many times slower.
  return ((flags & kCached) != 0 ? 0 : 2) + (local ? 1 : 0);
}

}  // namespace

std::vector<uint32_t> Heaps::types_for(Memory memory, uint32_t allowed) const {
  std::vector<uint32_t> candidates;
  for (uint32_t type = 0; type < types.size(); ++type) {
    if ((allowed >> type & 1U) != 0 && suits(memory, types[type].propertyFlags)) candidates.push_back(type);
  }
  // Stable, since drivers list faster types first.
  std::ranges::stable_sort(candidates, {}, [&](uint32_t type) { return rank(memory, types[type].propertyFlags); });

  std::vector<uint32_t> chosen;
  std::set<uint32_t> used_heaps;
  for (const uint32_t type : candidates) {
    if (used_heaps.insert(types[type].heapIndex).second) chosen.push_back(type);
  }
  return chosen;
}

uint64_t Heaps::free_bytes(DeviceKind kind) const {
  uint64_t total = 0;
  for (const uint32_t type : types_for(Memory::kDevice)) {
    total += heaps[types[type].heapIndex].free_bytes;
    // Only an integrated GPU reaches its other heaps without crossing a bus.
    if (kind != DeviceKind::kIntegratedGpu) break;
  }
  return total;
}

}  // namespace treadle::runtime::vulkan
