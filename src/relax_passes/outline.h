#pragma once

#include <set>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace treadle::relax {

struct Call {
  ir::Kernel kernel;
  std::vector<std::string> tensors;  // the graph's name for each of the kernel's buffers
  // Equal for kernels that differ only in their names, as those of equal layers do.
  std::string signature;
};

// Makes a kernel of some of a graph's definitions. What they only read, `results`, and all that is not a temporary
// become arguments; the rest are the kernel's own buffers. Names become short, and unique within the kernel.
Call outline(const ir::Graph& graph, ir::Body definitions, const std::set<std::string>& results);

}  // namespace treadle::relax
