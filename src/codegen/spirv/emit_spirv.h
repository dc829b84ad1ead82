// The Vulkan back end: a per-lane kernel as a SPIR-V 1.6 module, validated and optimised.
//
// Its one entry point has the kernel's name and the calling convention of runtime::KernelInfo. Loads must be of 1, 2
// or 4 words, and stores of as many, or of one narrow value given as its bits. Anything else is refused by name.
//
//   builder      ids, sections and blocks
//   types        types and constants
//   inputs       push constants, and the ids of the group and the thread
//   memory       where each buffer lives, and loads and stores
//   expressions  arithmetic
//   statements   control flow
//   optimize     SPIRV-Tools
#pragma once

#include <string>

#include "ir/kernel.h"
#include "target/target.h"

namespace treadle::codegen {

// May be called from several threads at once.
std::string emit_spirv(const ir::Kernel& kernel, const target::Target& target);
std::string spirv_assembly(const ir::Kernel& kernel, const target::Target& target);

}  // namespace treadle::codegen
