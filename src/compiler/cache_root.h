#pragma once

#include <string>

#include "support/files.h"

namespace treadle::compiler {

// The folder of the compile cache and the tuning records. It may not exist yet.
Path cache_root();

inline constexpr size_t kDigestLength = 16;
// The name under which something made from `text` is kept.
std::string digest(std::string_view text);

}  // namespace treadle::compiler
