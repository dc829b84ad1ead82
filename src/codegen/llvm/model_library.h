// Turns linked CPU modules back into something that a program can link: the structures of runtime/linked_code.h.
//
// A module needs no relocation, so its image goes into the library as it is. The program then runs the very code that
// the package holds, and the kernels of several targets, which share their names, stay apart.
#pragma once

#include <span>
#include <string>

namespace treadle::codegen {

// An object with one global name: a function `symbol`, which returns the runtime::LinkedCode. The modules are from
// link_cpu_module, and for one architecture.
std::string emit_model_object(std::span<const std::string> modules, const std::string& symbol);

std::string static_library_of(const std::string& object);
// `file_name` is what a program that links it will look for.
std::string shared_library_of(const std::string& object, const std::string& file_name);

}  // namespace treadle::codegen
