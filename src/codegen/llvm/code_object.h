// Reading what an AMD code object says of its kernels.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace treadle::codegen {

struct KernelResources {
  int registers = 0;  // of a lane, with those for matrix sums
  int scalar_registers = 0;
  int spills = 0;         // registers of either kind
  int scratch_bytes = 0;  // of a lane, for spills and for buffers that did not fit in registers
  int shared_bytes = 0;
};

// By the kernel's name. The code object must be one of ours.
std::map<std::string, KernelResources> resources_in(std::string_view code_object);

}  // namespace treadle::codegen
