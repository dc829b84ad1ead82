// A workgroup's local data share. It finds races whatever order the waves happen to run in.
#pragma once

#include <cstdint>
#include <vector>

namespace treadle::emulator {

class Lds {
 public:
  explicit Lds(uint32_t size);

  // These throw if the bytes are out of bounds, or if another wave's access since the last barrier conflicts.
  const uint8_t* for_reading(uint32_t address, uint32_t size, int wave);
  uint8_t* for_writing(uint32_t address, uint32_t size, int wave);
  void pass_barrier();

 private:
  void check_bounds(uint32_t address, uint32_t size) const;

  std::vector<uint8_t> bytes_;
  // For each byte, a bit for each wave.
  std::vector<uint32_t> readers_;
  std::vector<uint32_t> writers_;
};

}  // namespace treadle::emulator
