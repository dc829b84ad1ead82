// A checkpoint as fused graphs.
#pragma once

#include <vector>

#include "compiler/compiler.h"
#include "models/language_model.h"
#include "relax_passes/outline.h"
#include "target/target.h"

namespace treadle::compiler {

struct FusedGraph : models::Variant {
  std::vector<relax::Call> calls;
};

class Model {
 public:
  // The checkpoint must outlive it.
  Model(const import::Checkpoint& checkpoint, const Options& options, const target::Target& target);

  // Makes the graphs those that suit `target`. The manifest is the same for all.
  void plan_for(const target::Target& target);

  const import::Checkpoint& checkpoint;
  models::Weights weights;
  std::vector<FusedGraph> graphs;
  // It lacks the targets, and the tensors' files and offsets.
  runtime::Manifest manifest;

 private:
  std::string target_name_;
};

}  // namespace treadle::compiler
