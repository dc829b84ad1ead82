// The state of one wavefront.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "emulator/bits.h"
#include "emulator/counters.h"
#include "emulator/lds.h"
#include "emulator/memory.h"
#include "emulator/operand.h"

namespace treadle::emulator {

constexpr int kMostLanes = 64;
// An operand's bits in each lane.
using Lanes = std::array<uint64_t, kMostLanes>;

struct Tally {
  uint64_t instructions = 0;
  uint64_t matrix_products = 0;
};

struct Wave {
  enum class State : uint8_t { kRunning, kAtBarrier, kEnded };

  Memory& memory;
  Lds& lds;
  Tally& tally;
  int index;  // in its workgroup
  int lanes;
  uint64_t image_address;
  uint64_t pc;  // of the next instruction, within the image
  State state = State::kRunning;
  bool signalled_barrier = false;
  std::array<uint32_t, kScalarRegisters> scalars;
  std::vector<uint32_t> vectors;
  std::vector<uint8_t> scratch;  // each lane's, one after another
  Counters counters;

  uint32_t* vector(int number) { return &vectors[static_cast<size_t>(number) * lanes]; }
  const uint32_t* vector(int number) const { return &vectors[static_cast<size_t>(number) * lanes]; }
  uint64_t exec() const { return scalar(Operand::scalar(kExec, lanes / 32)); }

  // Of an operand that is not a vector, with no modifiers.
  uint64_t scalar(const Operand& operand) const {
    if (operand.file != File::kScalar) return operand.constant;
    return scalars[operand.index] | (operand.count > 1 ? uint64_t{scalars[operand.index + 1]} << 32 : 0);
  }
  void set_scalar(const Operand& operand, uint64_t value);

  // The first `count` lanes.
  void read(const Operand& operand, Lanes& values, int count) const;
  void write(const Operand& operand, const Lanes& values, uint64_t active);
};

}  // namespace treadle::emulator
