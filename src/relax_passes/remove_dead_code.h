#pragma once

#include "ir/graph.h"

namespace treadle::relax {

// Drops each definition whose results reach no working buffer and no cache, and the tensors that are then unused.
void remove_dead_code(ir::Graph& graph);

}  // namespace treadle::relax
