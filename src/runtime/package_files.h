// The readers of manifest.h, for bytes that are already in memory. `file` names them in errors.
#pragma once

#include <string_view>

#include "runtime/manifest.h"

namespace treadle::runtime {

inline constexpr std::string_view kManifestFile = "manifest.json";

Manifest parse_manifest(std::string_view text, const Path& file);
Library parse_library(std::string_view bytes, const Path& file);

}  // namespace treadle::runtime
