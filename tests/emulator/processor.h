// The GPUs that can be emulated. These facts come from AMD's and LLVM's manuals, not from src/target.
#pragma once

#include <cstdint>
#include <string_view>

namespace treadle::emulator {

struct Processor {
  std::string_view name;
  uint32_t machine;  // EF_AMDGPU_MACH, in the ELF header's flags
  int generation;    // 9 is CDNA; 10, 11 and 12 are RDNA 2, 3 and 4
  int compute_units;
  bool integrated = false;
  uint32_t lds_bytes = 65536;

  int lanes() const { return generation == 9 ? 64 : 32; }
};

const Processor& find_processor(std::string_view name);
// For messages about code that was built for another GPU.
std::string_view machine_name(uint32_t machine);

}  // namespace treadle::emulator
