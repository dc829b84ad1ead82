#pragma once

#include "runtime/manifest.h"
#include "support/json.h"

namespace treadle::cli {

// Adds a graph's sizes, ports and memory to `facts`, and returns the same as text.
std::string describe_graph(const runtime::Library& library, Json& facts);

}  // namespace treadle::cli
