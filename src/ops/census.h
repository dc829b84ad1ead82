#pragma once

#include "ir/graph.h"

namespace treadle::ops {

// The counts of a stable counting sort. Each item has a key, from 0 up to `keys`.
//
// Few items are each compared with all. Many are tallied in chunks, and the chunks in larger ones, so that the work
// grows as their number does.
class Census {
 public:
  using Key = std::function<ir::Expr(const ir::Expr& item)>;

  Census(ir::Graph& graph, const ir::Expr& items, int64_t keys, Key key);

  // For each key, the items that have it.
  const ir::Tensor& totals() const { return totals_; }
  // For an item, the earlier ones that have its key.
  Key earlier(ir::Graph& graph) const;

 private:
  ir::Expr items_;
  Key key_;
  std::vector<ir::Tensor> tallies_;  // [chunk, key], of the smallest chunks first
  ir::Tensor totals_;
};

}  // namespace treadle::ops
