#include "runtime/drivers/vulkan/free_list.h"

#include <iterator>

namespace treadle::runtime::vulkan {

std::optional<uint64_t> FreeList::take(uint64_t bytes) {
  for (auto range = ranges_.begin(); range != ranges_.end(); ++range) {
    const auto [offset, size] = *range;
    if (size < bytes) continue;
    if (size > bytes) ranges_.emplace(offset + bytes, size - bytes);
    ranges_.erase(range);
    return offset;
  }
  return std::nullopt;
}

void FreeList::give_back(uint64_t offset, uint64_t bytes) {
  const auto range = ranges_.emplace(offset, bytes).first;
  if (const auto next = ranges_.find(offset + bytes); next != ranges_.end()) {
    range->second += next->second;
    ranges_.erase(next);
  }
  if (range == ranges_.begin()) return;
  if (const auto previous = std::prev(range); previous->first + previous->second == offset) {
    previous->second += range->second;
    ranges_.erase(range);
  }
}

}  // namespace treadle::runtime::vulkan
