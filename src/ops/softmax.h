#pragma once

#include "ir/graph.h"

namespace treadle::ops {

// The element at [row, column].
using Scores = std::function<ir::Expr(const ir::Expr& row, const ir::Expr& column)>;

// Of each row of x [rows, width]. An entry of -infinity gives 0, unless the row has no other, and then NaN.
Scores softmax(ir::Graph& graph, const ir::Tensor& x);

}  // namespace treadle::ops
