#pragma once

#include <bit>
#include <charconv>
#include <cstdint>
#include <string>

namespace treadle::emulator {

// Fills whatever the hardware leaves undefined. It is a NaN as f32, f16 and bf16, and no valid address.
constexpr uint8_t kPoisonByte = 0xFF;
constexpr uint32_t kPoisonWord = 0xFFFFFFFF;

constexpr uint64_t low_bits(unsigned count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }
constexpr uint64_t field(uint64_t value, unsigned first, unsigned count) { return value >> first & low_bits(count); }
constexpr bool bit(uint64_t value, unsigned index) { return field(value, index, 1) != 0; }
constexpr int64_t sign_extend(uint64_t value, unsigned count) {
  return count == 0 ? 0 : static_cast<int64_t>(value << (64 - count)) >> (64 - count);
}

template <typename Visit>
void for_each_bit(uint64_t mask, const Visit& visit) {
  for (; mask != 0; mask &= mask - 1) visit(std::countr_zero(mask));
}

inline std::string hex(uint64_t value) {
  char digits[16];
  return "0x" + std::string(digits, std::to_chars(digits, digits + sizeof digits, value, 16).ptr);
}

}  // namespace treadle::emulator
