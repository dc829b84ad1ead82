#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/drivers/driver.h"

namespace treadle::runtime::cpu {

// Zeroed memory straight from the system. A page takes no room until it is first written.
class Pages final : public Buffer {
 public:
  explicit Pages(uint64_t bytes);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() override;

  uint64_t size() const override { return bytes_.size(); }
  std::span<std::byte> mapped() override { return bytes_; }

 private:
  std::span<std::byte> mapping_;
  std::span<std::byte> bytes_;
};

// The address of `bytes` bytes at `place`. Throws unless they lie inside the buffer.
std::byte* address_of(BufferRef place, uint64_t bytes);

}  // namespace treadle::runtime::cpu
