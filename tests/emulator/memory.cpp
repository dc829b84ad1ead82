#include "emulator/memory.h"

#include "emulator/bits.h"
#include "support/error.h"

namespace treadle::emulator {
namespace {

constexpr uint64_t kFirstAddress = uint64_t{1} << 56;  // above all that the host maps
constexpr uint64_t kSpacing = uint64_t{1} << 36;
constexpr uint64_t kPage = 4096;

}  // namespace

uint64_t Memory::allocate(uint64_t size) {
  // Just below a multiple of 2^32, so that address arithmetic that loses its carry goes out of bounds.
  const uint64_t address = kFirstAddress + ++allocations_made_ * kSpacing - kPage;
  Allocation& allocation = allocations_[address] = {std::vector<uint8_t>(size, kPoisonByte), nullptr, size};
  allocation.bytes = allocation.storage.data();
  device_bytes_ += size;
  return address;
}

uint64_t Memory::allocate_on_host(uint64_t size) {
  std::vector<uint8_t> storage(size + kPage, kPoisonByte);
  uint8_t* bytes = storage.data() + -reinterpret_cast<uint64_t>(storage.data()) % kPage;
  const auto address = reinterpret_cast<uint64_t>(bytes);
  allocations_[address] = {std::move(storage), bytes, size, true};
  return address;
}

bool Memory::release(uint64_t address) {
  const auto entry = allocations_.find(address);
  if (entry == allocations_.end()) return false;
  if (!entry->second.on_host) device_bytes_ -= entry->second.size;
  allocations_.erase(entry);
  recent_size_ = 0;
  return true;
}

bool Memory::contains(uint64_t address) const {
  auto entry = allocations_.upper_bound(address);
  if (entry == allocations_.begin()) return false;
  --entry;
  return address - entry->first < entry->second.size;
}

uint8_t* Memory::look_up(uint64_t address, uint64_t size) {
  const auto after = allocations_.upper_bound(address);
  if (after != allocations_.begin()) {
    const auto& [start, allocation] = *std::prev(after);
    const uint64_t offset = address - start;
    if (offset <= allocation.size && size <= allocation.size - offset) {
      recent_address_ = start;
      recent_size_ = allocation.size;
      recent_bytes_ = allocation.bytes;
      return allocation.bytes + offset;
    }
    if (offset < kSpacing / 2) {
      fail("out of bounds: ", size, " bytes at offset ", offset, " of an allocation of ", allocation.size);
    }
  }
  if (after != allocations_.end() && after->first - address < kSpacing / 2) {
    fail("out of bounds: ", size, " bytes at offset -", after->first - address, " of an allocation of ",
         after->second.size);
  }
  fail("out of bounds: ", size, " bytes at ", hex(address), ", which is in no allocation");
}

}  // namespace treadle::emulator
