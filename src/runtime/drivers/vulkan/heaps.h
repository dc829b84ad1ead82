// Which of a device's memory to use for what. Nothing here calls Vulkan, so any device's heaps can be tested.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/drivers/driver.h"
#include "runtime/drivers/vulkan/api.h"

namespace treadle::runtime::vulkan {

struct Heaps {
  struct Heap {
    uint64_t size = 0;
    uint64_t free_bytes = 0;  // that this process may still take
  };
  std::vector<Heap> heaps;
  std::vector<VkMemoryType> types;

  // The types to try for `memory`, best first, one for each heap. Bit i of `allowed` admits type i.
  std::vector<uint32_t> types_for(Memory memory, uint32_t allowed = ~0U) const;
  // What a model may fill and still run at the device's speed.
  uint64_t free_bytes(DeviceKind kind) const;
};

}  // namespace treadle::runtime::vulkan
