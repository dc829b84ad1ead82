#pragma once

#include <cstdint>
#include <optional>

namespace treadle::emulator {

// Scalar registers beyond the numbered ones.
constexpr int kVcc = 106;
constexpr int kTtmp = 108;
constexpr int kM0 = 124;
constexpr int kExec = 126;
constexpr int kScc = 128;
constexpr int kScalarRegisters = 129;
// Accumulation registers follow the ordinary ones, as they do in the hardware.
constexpr int kVectorRegisters = 512;

enum class File : uint8_t { kNone, kConstant, kScalar, kVector };  // kNone is `off` or `null`

struct Operand {
  File file = File::kNone;
  int index = 0;
  int count = 1;
  uint64_t constant = 0;
  std::optional<double> real;  // an inline constant such as 0.5, whose bits depend on the instruction

  // The part of the register that is meant.
  uint8_t shift = 0;
  uint8_t bits = 32;
  bool lane_mask = false;  // one bit for each lane

  // Reading.
  bool sign_extends = false;
  bool widens_half = false;
  bool absolute = false;
  bool negated = false;
  uint8_t sign_bit = 31;

  // Writing a part.
  bool zeroes_the_rest = false;

  static Operand scalar(int index, int count = 1) { return {.file = File::kScalar, .index = index, .count = count}; }
  static Operand number(uint64_t value) { return {.file = File::kConstant, .constant = value}; }
  bool is_register() const { return file == File::kScalar || file == File::kVector; }
};

}  // namespace treadle::emulator
