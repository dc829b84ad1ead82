// Operators on a matrix that is too large for one buffer, given as runs of its rows, in order.
// With one part, each is the operator of the same name in layers.h.
#pragma once

#include <span>

#include "ops/weight.h"

namespace treadle::ops {

ir::Tensor embed(ir::Graph& graph, const ir::Tensor& ids, std::span<const Weight> parts);
ir::Tensor linear(ir::Graph& graph, const std::string& hint, const ir::Tensor& x, std::span<const Weight> parts);

}  // namespace treadle::ops
