// A checkpoint as fused graphs: all of a compilation that is the same for every target.
#pragma once

#include <vector>

#include "compiler/compiler.h"
#include "models/language_model.h"
#include "relax_passes/outline.h"

namespace treadle::compiler {

struct FusedGraph {
  ir::Graph graph;
  std::vector<relax::Call> calls;
};

class Model {
 public:
  // The checkpoint must outlive it.
  Model(const import::Checkpoint& checkpoint, const Options& options);

  const import::Checkpoint& checkpoint;
  models::Weights weights;
  std::vector<FusedGraph> graphs;
  // It lacks the targets, and the tensors' files and offsets.
  runtime::Manifest manifest;
};

}  // namespace treadle::compiler
