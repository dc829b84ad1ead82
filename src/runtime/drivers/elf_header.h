// The little that drivers read of an ELF file. Not every system has <elf.h>.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace treadle::runtime {

inline constexpr uint16_t kElfAarch64 = 183;
inline constexpr uint16_t kElfAmdGpu = 224;

// The processor that a 64-bit ELF file is for. Empty if it is no such file, or is cut short: loaders take no size,
// and crash on one that is. The section headers come last.
inline std::optional<uint16_t> elf_machine(std::string_view code) {
  constexpr size_t kHeaderBytes = 64;
  if (code.size() < kHeaderBytes || !code.starts_with("\177ELF")) return std::nullopt;
  const auto field = [&](size_t offset, size_t bytes) {
    uint64_t value = 0;
    std::memcpy(&value, code.data() + offset, bytes);
    return value;
  };
  const uint64_t table = field(40, 8);                       // e_shoff
  const uint64_t table_bytes = field(58, 2) * field(60, 2);  // e_shentsize, e_shnum
  if (table > code.size() || table_bytes > code.size() - table) return std::nullopt;
  return field(18, 2);  // e_machine
}

}  // namespace treadle::runtime
