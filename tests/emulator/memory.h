// Global memory: every access must lie wholly in one allocation.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace treadle::emulator {

class Memory {
 public:
  // The address is far from any other allocation, and the host cannot follow it.
  uint64_t allocate(uint64_t size);
  // Pinned host memory, which has one address for both sides.
  uint64_t allocate_on_host(uint64_t size);
  // False if no allocation starts there.
  bool release(uint64_t address);

  bool contains(uint64_t address) const;
  // Throws if the bytes are out of bounds.
  uint8_t* at(uint64_t address, uint64_t size) {
    const uint64_t offset = address - recent_address_;
    if (offset < recent_size_ && size <= recent_size_ - offset) return recent_bytes_ + offset;
    return look_up(address, size);
  }
  uint64_t device_bytes() const { return device_bytes_; }

 private:
  struct Allocation {
    std::vector<uint8_t> storage;
    uint8_t* bytes = nullptr;
    uint64_t size = 0;
    bool on_host = false;
  };

  uint8_t* look_up(uint64_t address, uint64_t size);

  std::map<uint64_t, Allocation> allocations_;
  uint64_t allocations_made_ = 0;
  uint64_t device_bytes_ = 0;
  uint64_t recent_address_ = 0;
  uint64_t recent_size_ = 0;
  uint8_t* recent_bytes_ = nullptr;
};

// An allocation that ends with its scope.
class ScopedAllocation {
 public:
  ScopedAllocation(Memory& memory, uint64_t size) : memory_(memory), address_(memory.allocate(size)) {}
  ScopedAllocation(const ScopedAllocation&) = delete;
  ScopedAllocation& operator=(const ScopedAllocation&) = delete;
  ~ScopedAllocation() { memory_.release(address_); }

  uint64_t address() const { return address_; }

 private:
  Memory& memory_;
  uint64_t address_;
};

}  // namespace treadle::emulator
