#pragma once

#include <cstdint>

#include "runtime/manifest.h"
#include "support/error.h"

namespace treadle::runtime {

inline void check_format(const Path& file, int64_t format) {
  if (format == kPackageFormat) return;
  fail(file, ": has package format ", format, ", and this Treadle reads format ", kPackageFormat, "; ",
       format > kPackageFormat ? "upgrade Treadle, or compile" : "compile", " the model again");
}

}  // namespace treadle::runtime
