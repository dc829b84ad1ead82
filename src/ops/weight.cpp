#include "ops/weight.h"

#include "support/text.h"

namespace treadle::ops {

std::string Weight::plane_name(const Field& field) const { return cat(field.name, '#', name); }

std::vector<int64_t> Weight::plane_shape(const Field& field) const {
  return {rows, format->padded(columns) / field.group};
}

ir::Expr Weight::at(ir::Graph& graph, const ir::Expr& row, const ir::Expr& column) const {
  std::vector<ir::Expr> values;
  for (const Field& field : format->fields) {
    const ir::Tensor plane = graph.declare(plane_name(field), field.type, plane_shape(field), ir::Role::kWeight, name);
    values.push_back(plane(row, column / field.group));
  }
  return format->decode(values);
}

}  // namespace treadle::ops
