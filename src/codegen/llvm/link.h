#pragma once

#include <span>
#include <string>

namespace treadle::codegen::llvm_ir {

// Links ELF objects into a shared object that needs no other, with lld in this process. Calls take turns.
std::string link_shared_object(std::span<const std::string> objects, const std::string& soname = {});

// A static library, with an index of its symbols.
std::string archive_of(const std::string& object);

}  // namespace treadle::codegen::llvm_ir
