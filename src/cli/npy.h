#pragma once

#include <span>

#include "support/files.h"

namespace treadle::cli {

// Writes rows of `columns` values as a NumPy array of float32.
void write_npy(const Path& path, std::span<const float> values, size_t columns);

}  // namespace treadle::cli
