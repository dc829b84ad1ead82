#include "ops/weight.h"

#include "support/text.h"

namespace treadle::ops {

std::string Weight::plane_name(const Field& field) const { return cat(field.name, '#', name); }

std::vector<int64_t> Weight::plane_shape(const Field& field) const {
  const int64_t values = format->padded(columns) / field.group;
  return matrices == 0 ? std::vector{rows, values} : std::vector{matrices, rows, values};
}

ir::Expr Weight::at(ir::Graph& graph, const ir::Expr& row, const ir::Expr& column) const {
  return at(graph, 0, row, column);
}

ir::Expr Weight::at(ir::Graph& graph, const ir::Expr& matrix, const ir::Expr& row, const ir::Expr& column) const {
  std::vector<ir::Expr> values;
  for (const Field& field : format->fields) {
    const ir::Tensor plane = graph.declare(plane_name(field), field.type, plane_shape(field), ir::Role::kWeight, name);
    values.push_back(matrices == 0 ? plane(row, column / field.group) : plane(matrix, row, column / field.group));
  }
  return format->decode(values);
}

}  // namespace treadle::ops
