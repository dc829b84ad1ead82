// The unused ranges of a block of memory.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

namespace treadle::runtime::vulkan {

class FreeList {
 public:
  explicit FreeList(uint64_t bytes) : ranges_{{0, bytes}}, capacity_(bytes) {}

  // The offset of the first place with room. `bytes` is positive.
  std::optional<uint64_t> take(uint64_t bytes);
  void give_back(uint64_t offset, uint64_t bytes);
  bool all_free() const { return !ranges_.empty() && ranges_.begin()->second == capacity_; }

 private:
  std::map<uint64_t, uint64_t> ranges_;  // offset to size; no two touch
  uint64_t capacity_;
};

}  // namespace treadle::runtime::vulkan
