// Validates a module for Vulkan 1.3, turns its scalar variables into SSA values and drops what is unused.
//
// No more is done: the IR has folded constants and shared subexpressions, and every driver optimises again.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace treadle::codegen::spirv {

std::vector<uint32_t> optimize(const std::vector<uint32_t>& module);
std::string disassemble(const std::string& module);

}  // namespace treadle::codegen::spirv
