#pragma once

#include "import/checkpoint.h"
#include "ir/graph.h"

namespace treadle::models {

// The angle per position of each of a head's pairs, with the checkpoint's scaling. Refuses an unknown kind.
ir::Tensor rope_frequencies(ir::Graph& graph, const import::Checkpoint& checkpoint, int64_t head_dim);

}  // namespace treadle::models
