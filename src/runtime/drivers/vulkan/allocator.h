// Buffers as ranges of a few large allocations, since a driver may allow only 4,096 of those.
//
// A block holds up to 1/64 of its heap, and a buffer that is over 1/8 of that gets a block of its own. So filling a
// heap takes some 600 allocations at most. When the best heap is full, buffers go to the next best.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "runtime/drivers/driver.h"
#include "runtime/drivers/vulkan/context.h"
#include "runtime/drivers/vulkan/free_list.h"

namespace treadle::runtime::vulkan {

// One allocation, under one VkBuffer.
struct Block {
  Owned<VkDeviceMemory> memory;
  Owned<VkBuffer> buffer;
  Memory use;
  uint32_t type;
  uint64_t bytes;
  uint64_t start;           // in `buffer`, of the first aligned address: offset 0 of `free`
  VkDeviceAddress address;  // of `buffer`
  std::byte* mapped;        // likewise; null unless `use` is Memory::kHost
  FreeList free;
};

// Some bytes of a buffer, as commands and the host name them.
struct Range {
  VkBuffer buffer = VK_NULL_HANDLE;
  uint64_t offset = 0;
  VkDeviceAddress address = 0;
  std::byte* mapped = nullptr;
};

// Throws unless `bytes` bytes at `place` lie in a buffer of this driver.
Range range_of(BufferRef place, uint64_t bytes);

class Allocator {
 public:
  explicit Allocator(const Context& context);

  // Not cleared. The buffer has room for its size rounded up to 256.
  std::unique_ptr<Buffer> allocate(uint64_t bytes, Memory memory);
  void release(Block& block, uint64_t offset, uint64_t bytes);

 private:
  Owned<VkBuffer> create_buffer(uint64_t bytes) const;
  VkMemoryRequirements requirements_of(VkBuffer buffer) const;
  uint64_t largest_block(uint32_t type) const;
  // Both give null if the heap has no room.
  Block* grow(uint64_t needed, Memory use, uint32_t type);
  Block* add_block(uint64_t bytes, Memory use, uint32_t type);

  const Context& context_;
  Heaps heaps_;  // as they were at the start
  uint32_t allowed_types_;
  std::list<Block> blocks_;
};

}  // namespace treadle::runtime::vulkan
