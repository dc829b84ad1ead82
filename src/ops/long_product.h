#pragma once

#include "ir/graph.h"

namespace treadle::ops {

// result[..., m, n] = sum over k < length of left[..., m, k] * right[..., n, k], where the length is known only at run
// time, as in the gradient of a weight. Each formula takes the result's axes and then k.
struct LongProduct {
  std::vector<ir::Expr> extents;
  ir::Extent length;
  ir::Formula left;
  ir::Formula right;
};

// A small result of constant size is summed in parts, until about `groups` tiles can work at once.
ir::Formula long_product(ir::Graph& graph, const std::string& hint, const LongProduct& product, int64_t groups);

}  // namespace treadle::ops
