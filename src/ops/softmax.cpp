#include "ops/softmax.h"

namespace treadle::ops {

using ir::Axes;
using ir::Expr;

Scores softmax(ir::Graph& graph, const ir::Tensor& x) {
  const std::vector<ir::Extent> extents = {x.extents[0], x.width()};
  const ir::Tensor peak = graph.reduce("peak", ir::Reducer::kMax, extents, [&](Axes i) { return x(i[0], i[1]); });
  const Scores raised = [=](const Expr& row, const Expr& column) { return exp(x(row, column) - peak(row)); };
  const ir::Tensor total =
      graph.reduce("total", ir::Reducer::kSum, extents, [&](Axes i) { return raised(i[0], i[1]); });
  return [=](const Expr& row, const Expr& column) { return raised(row, column) / total(row); };
}

}  // namespace treadle::ops
