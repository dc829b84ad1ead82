#pragma once

#include "ir/graph.h"

namespace treadle::relax {

// Runs each small definition that reads only constants in the interpreter, and keeps its result as a constant.
// Equal constants get equal storage names, also in different graphs.
void fold_constants(ir::Graph& graph);

}  // namespace treadle::relax
