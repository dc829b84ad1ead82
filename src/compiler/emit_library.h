// `compile --emit`: a package's CPU kernels as a library that a program links in.
//
//   link/NAME_model.h                  declares treadle_library_NAME()
//   link/ARCH/libNAME_model.a, or .so  for each architecture among the package's CPU targets
#pragma once

#include <span>
#include <string>
#include <vector>

#include "support/files.h"
#include "target/target.h"

namespace treadle::compiler {

// Throws unless there is something to link.
void check_linkable(std::span<const target::Target> targets);
// `kinds` are "shared" and "static". NAME is that of `destination`, the folder that `package` will become.
void emit_libraries(const Path& package, const Path& destination, std::span<const std::string> kinds);
// Sorted; empty if the package has none.
std::vector<Path> emitted_files(const Path& package);
// Whether emit_libraries could have written this path of a package.
bool is_emitted(const Path& relative);

}  // namespace treadle::compiler
