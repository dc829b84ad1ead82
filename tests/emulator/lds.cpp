#include "emulator/lds.h"

#include <algorithm>

#include "emulator/bits.h"
#include "support/error.h"

namespace treadle::emulator {
namespace {

[[noreturn]] void report_race(uint32_t address, int wave, const char* does, uint32_t others, const char* did) {
  fail("LDS race: wave ", wave, " ", does, " byte ", address, ", which wave ", std::countr_zero(others), " ", did,
       " with no barrier between");
}

}  // namespace

Lds::Lds(uint32_t size) : bytes_(size, kPoisonByte), readers_(size), writers_(size) {}

const uint8_t* Lds::for_reading(uint32_t address, uint32_t size, int wave) {
  check_bounds(address, size);
  const uint32_t self = 1U << wave;
  for (uint32_t at = address; at < address + size; ++at) {
    if (const uint32_t others = writers_[at] & ~self) report_race(at, wave, "reads", others, "wrote");
    readers_[at] |= self;
  }
  return &bytes_[address];
}

uint8_t* Lds::for_writing(uint32_t address, uint32_t size, int wave) {
  check_bounds(address, size);
  const uint32_t self = 1U << wave;
  for (uint32_t at = address; at < address + size; ++at) {
    if (const uint32_t others = writers_[at] & ~self) report_race(at, wave, "writes", others, "wrote");
    if (const uint32_t others = readers_[at] & ~self) report_race(at, wave, "writes", others, "read");
    writers_[at] = self;
  }
  return &bytes_[address];
}

void Lds::pass_barrier() {
  std::ranges::fill(readers_, 0);
  std::ranges::fill(writers_, 0);
}

void Lds::check_bounds(uint32_t address, uint32_t size) const {
  if (uint64_t{address} + size > bytes_.size()) {
    fail("out of bounds: ", size, " bytes at offset ", address, " of ", bytes_.size(), " bytes of LDS");
  }
}

}  // namespace treadle::emulator
