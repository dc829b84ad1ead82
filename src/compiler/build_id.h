#pragma once

#include <string>

namespace treadle::compiler {

// The linker's digest of the program or library that holds this code.
std::string build_id();

}  // namespace treadle::compiler
