// The ROCm and CUDA back ends: per-lane kernels to AMD's machine code and to PTX. Every function here may be called
// from several threads.
//
// A kernel becomes an entry point of its name, with the calling convention of runtime::KernelInfo. No two arguments
// may overlap. Loads must be of 1, 2 or 4 words, and stores of as many, or of one narrow value given as its bits.
// Division, kSqrt and kExp use the hardware's approximations. kSin, kCos and kPow must have been expanded.
//
//   translator      arithmetic and control flow, shared with the CPU
//   gpu_translator  memory, and what lanes do together
//   gpu             the instructions that both vendors have
//   amdgpu, nvptx   each vendor's tables
#pragma once

#include <span>
#include <string>

#include "ir/kernel.h"
#include "target/target.h"

namespace treadle::codegen {

// Relocatable, for link_code_object.
std::string emit_amd_object(const ir::Kernel& kernel, const target::Target& target);

// What the ROCm driver loads: a code object of version 5, with a metadata note for each kernel, that runs whatever
// the device's XNACK and SRAM ECC modes. The kernels' names must differ.
std::string link_code_object(std::span<const std::string> objects);

// For a CUDA target this is PTX, which the driver loads.
std::string gpu_assembly(const ir::Kernel& kernel, const target::Target& target);

}  // namespace treadle::codegen
