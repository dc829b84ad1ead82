// SHA-256 (FIPS 180-4), by which a hub names each large file.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace treadle::import {

class Sha256 {
 public:
  Sha256();

  void add(std::string_view bytes);
  // Of all that was added so far, in lower-case hexadecimal.
  std::string digest() const;

 private:
  void compress();

  std::array<uint32_t, 8> state_;
  std::array<uint8_t, 64> block_{};
  uint64_t length_ = 0;
};

}  // namespace treadle::import
