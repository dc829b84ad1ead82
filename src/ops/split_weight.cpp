#include "ops/split_weight.h"

#include "ops/layers.h"

namespace treadle::ops {
namespace {

using ir::Expr;

// value(part, row within it), for the part that holds `row` of the whole.
Expr in_its_part(std::span<const Weight> parts, const Expr& row,
                 const std::function<Expr(size_t, const Expr&)>& value) {
  Expr result;
  int64_t first = 0;
  for (size_t part = 0; part < parts.size(); first += parts[part++].rows) {
    // Both sides of a choice may be computed, so every index must be valid.
    const Expr own = value(part, min(max(row - first, 0), parts[part].rows - 1));
    result = part == 0 ? own : select(row < first, result, own);
  }
  return result;
}

}  // namespace

ir::Tensor embed(ir::Graph& graph, const ir::Tensor& ids, std::span<const Weight> parts) {
  if (parts.size() == 1) return embed(graph, ids, parts[0]);
  return graph.compute("embed", {graph.count, parts[0].columns}, [&](ir::Axes i) {
    return in_its_part(parts, ids(i[0]),
                       [&](size_t part, const Expr& row) { return parts[part].at(graph, row, i[1]); });
  });
}

ir::Tensor linear(ir::Graph& graph, const std::string& hint, const ir::Tensor& x, std::span<const Weight> parts) {
  std::vector<ir::Tensor> products;
  int64_t rows = 0;
  for (const Weight& part : parts) {
    products.push_back(linear(graph, hint, x, part));
    rows += part.rows;
  }
  if (parts.size() == 1) return products[0];
  return graph.compute("joined", {x.extents[0], rows}, [&](ir::Axes i) {
    return in_its_part(parts, i[1], [&](size_t part, const Expr& row) { return products[part](i[0], row); });
  });
}

}  // namespace treadle::ops
