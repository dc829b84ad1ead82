#include "operators/builder.h"

#include "ir/fp8.h"
#include "lang/graph_program.h"

namespace treadle::operators {

using ir::Axes;
using ir::Expr;

// The sizes come in the order in which Library gives their values.
Builder::Builder(const Request& request, std::span<const Placement> placements, const Limits& limits,
                 const target::Target& target)
    : fused_{ir::Graph(std::string(request.definition().name), 1)}, request(request), target(target) {
  const Operator& definition = request.definition();
  for (const char axis : definition.free_axes)
    free_[axis] = graph.add_size(axis == '*' ? "rows" : cat(axis),
                                 {1, limits.contains(axis) ? limits.at(axis) : kMostOfFreeAxis});
  if (!free_.empty()) graph.count = free_.at(definition.free_axes[0]);
  for (size_t i = 0; i < definition.parameters.size(); ++i) {
    const Parameter& parameter = definition.parameters[i];
    fused_.ports.push_back({std::string(parameter.name)});
    if (placements[i].part_count != 0) declare(parameter, request.tensor(i)->dtype, placements[i]);
  }
}

Expr Builder::number(const Number& number) {
  if (!number.is_free()) return number.value;
  return graph.add_size(cat("step", graph.scalars().size()), {1, ir::View::kMostPlaces / number.factor}) *
         number.factor;
}

void Builder::declare(const Parameter& parameter, DLDataType type, const Placement& placement) {
  const int64_t words = type.bits == 64 ? 2 : 1;
  ir::View view{.first = placement.first * words};
  for (const char axis : parameter.axes) view.extents.push_back(extent(axis));
  for (const Placement::Part& part : placement.parts()) {
    const Expr stride = number(part.stride) * words;
    const Expr divisor = number(part.divisor);
    view.parts.push_back({part.dimension, stride, divisor, part.extent.value == 0 ? Expr() : number(part.extent)});
  }
  const std::string name = compiler::port_storage(std::string(parameter.name));
  tensors_[parameter.name] = graph.declare_view(name, lang::element_type(type).value(), view);
}

Expr Builder::extent(char axis) const { return free_.contains(axis) ? free_.at(axis) : request.extent(axis); }

ir::Tensor Builder::tensor(std::string_view parameter) const {
  if (!has(parameter)) fail(graph.name, " reads ", parameter, ", which it was not given");
  return tensors_.at(parameter);
}

ir::Tensor Builder::view_as(std::string_view parameter, ir::Type type, const ir::View& view) {
  return graph.declare_view(cat(parameter, "#view", graph.tensors.size()), type, view, tensor(parameter).name);
}

ops::Weight Builder::weight(std::string_view parameter) const {
  const ir::Tensor given = tensor(parameter);
  const size_t rank = given.extents.size();
  const bool is_fp8 = request.is(parameter, "float8_e4m3fn");
  ops::Weight weight{.name = given.name,
                     .rows = given.extents[rank == 3 ? 1 : 0]->integer,
                     .columns = rank == 1 ? 1 : given.width(),
                     .format = ops::find_format(is_fp8 ? ops::kFp8 : name_of(given.type)),
                     .matrices = rank == 3 ? given.extents[0]->integer : 0};
  weight.element = [=](Axes i) {
    const Axes own = rank == 3 ? i : i.subspan(1, rank);
    const Expr value = given.at({own.begin(), own.end()});
    return is_fp8 ? fp8_value(value) : value;
  };
  return weight;
}

void Builder::store(std::string_view output, const ir::Formula& formula) {
  const ir::Tensor into = tensor(output);
  graph.scatter(std::string(output), {into.extents.begin(), into.extents.end()},
                [&](Axes i) { return std::vector<ir::Assignment>{{into.name, {i.begin(), i.end()}, formula(i)}}; });
}

void Builder::store(std::string_view output, const ir::Tensor& value) {
  store(output, [&](Axes i) { return value.at({i.begin(), i.end()}); });
}

void Builder::fill_outputs_with_zeros() {
  for (const Parameter& parameter : request.definition().parameters) {
    if (parameter.use != Use::kOutput || !has(parameter.name)) continue;
    const bool is_real = widened(tensor(parameter.name).type) == ir::Type::kF32;
    store(parameter.name, [&](Axes) { return is_real ? Expr(0.0F) : Expr(0); });
  }
}

}  // namespace treadle::operators
