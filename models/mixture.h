#pragma once

#include <array>

#include "models/weights.h"
#include "ops/experts.h"

namespace treadle::models {

// A layer's routed experts, as a checkpoint keeps them.
struct Mixture {
  std::string module;  // ends in a dot
  int64_t experts = 0;
  int64_t width = 0;
  ops::Routing routing;
  std::array<std::string_view, 3> names = {"gate_proj", "up_proj", "down_proj"};

  // `source` names the configuration in errors.
  ir::Tensor apply(ir::Graph& graph, Weights& weights, const ir::Tensor& x, const std::string& source) const;
};

}  // namespace treadle::models
