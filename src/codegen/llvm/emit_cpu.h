// The CPU back end: per-lane kernels to x86-64 or AArch64 code. Any function here may be called from several threads.
//
// A kernel becomes a function of its name, with the signature that runtime::KernelInfo gives. It runs the groups of
// its range in order, on one thread, and calls no library.
//
//   kGlobal    at its argument's address plus its byte_offset. No two arguments may overlap.
//   kShared    in `scratch`, in the order of declaration, each rounded up to 64 bytes
//   kRegister  in registers if every index is constant, and otherwise on the stack
//
// cpu_translator.h says what a vector loop means. kExp, kSin, kCos and kPow must have been expanded. A product may be
// fused with the sum that it feeds, and no other float arithmetic is rearranged.
#pragma once

#include <span>
#include <string>

#include "ir/kernel.h"
#include "target/target.h"

namespace treadle::codegen {

// A relocatable ELF object.
std::string emit_cpu_object(const ir::Kernel& kernel, const target::Target& target);
std::string cpu_assembly(const ir::Kernel& kernel, const target::Target& target);

// What the CPU driver loads. The kernels' names must differ.
std::string link_cpu_module(std::span<const std::string> objects);

// For KernelInfo::shared_bytes.
int64_t cpu_scratch_bytes(const ir::Kernel& kernel);

}  // namespace treadle::codegen
