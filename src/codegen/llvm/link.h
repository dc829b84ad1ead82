#pragma once

#include <span>
#include <string>

namespace treadle::codegen::llvm_ir {

// Links ELF objects into a shared object that needs no other, with lld in this process. Calls take turns.
std::string link_shared_object(std::span<const std::string> objects);

}  // namespace treadle::codegen::llvm_ir
