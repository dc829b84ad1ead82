#include <algorithm>
#include <cctype>

#include "compiler/write_package.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "lang/graph_program.h"
#include "lang/inside.h"
#include "ops/layers.h"

namespace treadle::lang {
namespace {

constexpr size_t kLongestName = 64;
constexpr size_t kMostDimensions = 16;

void claim(GraphState& graph, const std::string& name) {
  check_identifier(name);
  if (graph.is_in_formula) fail(name, ": a tensor cannot be defined inside another's formula; define it before");
  if (graph.names.contains(name)) fail("graph ", graph.fused.graph.name, " already has something named ", name);
}

ir::Type stored_type(const std::string& name, const std::string& type) {
  const DLDataType given = runtime::type_named(type);
  const std::optional<ir::Type> known = element_type(given);
  if (!known || given.bits > 32 || given.code > kDLBfloat)
    fail(name, ": a graph's tensor cannot be ", type, "; use float32, float16, bfloat16, int32, int8 or uint8");
  return *known;
}

std::vector<ir::Expr> checked_shape(const GraphState& graph, const std::string& name, const Shape& shape,
                                    bool is_stored_whole) {
  if (shape.empty()) fail(name, ": a tensor needs a dimension; give it the shape (1,)");
  if (shape.size() > kMostDimensions) fail(name, ": a tensor can have at most ", kMostDimensions, " dimensions");
  for (const Expr& extent : shape) {
    const Origin origin = Inside::state_of(extent).origin;
    if (origin.formula != 0 || (origin.graph != 0 && origin.graph != graph.scope))
      fail(name, ": the extent ", extent.text(), " holds an index, or a size of another graph");
  }
  const std::vector<ir::Expr> extents = inside_of(shape);
  double elements = 1;
  for (const ir::Expr& extent : extents) {
    if (extent->type != ir::Type::kI32 || extent->bounds.low < 1 || !loads_in(extent).empty())
      fail(name, ": the extent ", to_string(extent), " must be made of sizes and integers, and be at least 1");
    elements *= static_cast<double>(extent->bounds.high);
  }
  if (is_stored_whole && elements > ir::View::kMostPlaces)
    fail(name, " may have more than 2^31 elements; lower a size's most");
  return extents;
}

// Axes are named by position, so a definition within a formula would capture that formula's own.
ir::Expr evaluate(GraphState& graph, const std::string& name, const Formula& formula, ir::Axes axes) {
  graph.is_in_formula = true;
  try {
    ir::Expr value = call_formula(name, formula, axes, graph.scope);
    graph.is_in_formula = false;
    return value->type == ir::Type::kBool ? converted(value, ir::Type::kI32) : value;
  } catch (...) {
    graph.is_in_formula = false;
    throw;
  }
}

// For a formula's type, which the graph must know before it has the formula's axes.
std::vector<ir::Expr> axes_of(const std::vector<ir::Expr>& extents) {
  std::vector<ir::Expr> axes;
  for (const ir::Expr& extent : extents) axes.push_back(ir::make_loop(cat('i', axes.size()), extent).variable);
  return axes;
}

Tensor named(const std::shared_ptr<void>& state, const std::string& name, ir::Tensor stored,
             std::optional<ops::Weight> weight = {}) {
  auto graph = std::static_pointer_cast<GraphState>(state);
  graph->names.insert(name);
  return Inside::tensor({std::move(stored), std::move(weight), std::move(graph)});
}

ir::Tensor add_port(GraphState& graph, const std::string& name, bool is_output, const std::vector<ir::Expr>& extents,
                    const std::string& type) {
  const ir::Type stored = stored_type(name, type);
  runtime::Port port{name, is_output, type};
  for (const ir::Expr& extent : extents) port.shape.push_back(compiler::formula_of(extent, graph.fused.graph));
  graph.fused.ports.push_back(std::move(port));
  return graph.fused.graph.declare_view(compiler::port_storage(name), stored, ir::View::compact(extents));
}

Tensor reduce(const std::shared_ptr<void>& state, ir::Reducer reducer, const std::string& name, Shape shape,
              const Expr& length, const Formula& formula) {
  GraphState& graph = *static_cast<GraphState*>(state.get());
  claim(graph, name);
  checked_shape(graph, name, shape, false);
  shape.push_back(length);
  const std::vector<ir::Expr> extents = checked_shape(graph, name, shape, false);
  const auto term = [&](ir::Axes axes) { return evaluate(graph, name, formula, axes); };
  return named(state, name, graph.fused.graph.reduce(name, reducer, {extents.begin(), extents.end()}, term));
}

}  // namespace

void check_identifier(const std::string& name) {
  const auto is_plain = [](unsigned char c) { return c < 128 && (std::isalnum(c) != 0 || c == '_'); };
  if (name.empty() || name.size() > kLongestName || std::isdigit(static_cast<unsigned char>(name[0])) != 0 ||
      !std::ranges::all_of(name, is_plain))
    fail('\'', name, "' is no name: use up to ", kLongestName,
         " ASCII letters, digits and underscores, and no digit first");
}

const TensorState& Inside::of(const Tensor& tensor) {
  if (!tensor.state_) fail("a tensor must come from a graph");
  return *static_cast<const TensorState*>(tensor.state_.get());
}

Tensor Inside::tensor(TensorState state) {
  Tensor tensor;
  tensor.state_ = std::make_shared<const TensorState>(std::move(state));
  return tensor;
}

Shape Tensor::shape() const {
  const TensorState& state = Inside::of(*this);
  Shape shape;
  // A constant may serve another graph.
  for (const ir::Expr& extent : state.stored.extents)
    shape.push_back(Inside::expr(extent, {}, {as_integer(extent) ? 0 : state.graph->scope}));
  return shape;
}

Expr Tensor::at(std::span<const Expr> indices) const {
  const auto& [stored, weight, graph] = Inside::of(*this);
  const std::string name = ir::hint_of(stored.name);
  if (indices.size() != stored.extents.size())
    fail(name, " has ", stored.extents.size(), " dimensions, and was given ", indices.size(), " indices");
  if (!graph->is_in_formula) fail(name, " can be read only in a formula of its own graph, ", graph->fused.graph.name);
  const std::vector<ir::Expr> at = inside_of(indices);
  for (size_t i = 0; i < at.size(); ++i) {
    if (at[i]->type != ir::Type::kI32) fail(name, ": the index ", to_string(at[i]), " is no integer");
    const int64_t literal = Inside::state_of(indices[i]).origin.graph == 0 ? as_integer(at[i]).value_or(0) : 0;
    if (literal < 0 || literal >= stored.extents[i]->bounds.high)
      fail(name, ": the index ", literal, " is outside its extent, ", to_string(stored.extents[i]));
  }
  return Inside::expr(weight ? weight->at(graph->fused.graph, at[0], at[1]) : stored.at(at),
                      {indices.begin(), indices.end()}, {graph->scope});
}

Graph::Graph(const std::string& name) {
  check_identifier(name);
  state_ = std::make_shared<GraphState>(GraphState{{ir::Graph(name, 1)}});
}

Expr Graph::size(const std::string& name, int64_t most) {
  GraphState& graph = Inside::of(*this);
  claim(graph, name);
  if (most < 2 || most > ir::View::kMostPlaces)
    fail("size ", name, ": its most is ", most, ", and must be from 2 to ", ir::View::kMostPlaces);
  graph.names.insert(name);
  return Inside::expr(graph.fused.graph.add_size(name, {1, most}), {}, {graph.scope});
}

Tensor Graph::input(const std::string& name, const Shape& shape, const std::string& type) {
  GraphState& graph = Inside::of(*this);
  claim(graph, name);
  return named(state_, name, add_port(graph, name, false, checked_shape(graph, name, shape, false), type));
}

Tensor Graph::weight(const std::string& name, const Format& format, int64_t rows, int64_t columns,
                     std::span<const std::byte> stored) {
  GraphState& graph = Inside::of(*this);
  claim(graph, name);
  const std::vector<ir::Expr> extents = checked_shape(graph, name, {rows, columns}, true);
  const ops::WeightFormat& kind = *graph.formats.emplace_back(Inside::of(format));
  if (const int64_t bytes = rows * kind.row_bytes(columns); std::ssize(stored) != bytes)
    fail(name, ": ", rows, " rows of ", columns, " in ", kind.name, " take ", bytes, " bytes, and ", stored.size(),
         " were given");
  const ops::Weight weight{
      .name = name + "#weight", .rows = rows, .columns = columns, .format = &kind, .tensor = name, .stored = &kind};
  graph.weights[weight.name] = {weight, rows};
  graph.tensors.push_back(
      {name, kind.name, {rows, columns}, compiler::kWeightsFile, graph.weight_bytes.size(), stored.size()});
  graph.weight_bytes.append(reinterpret_cast<const char*>(stored.data()), stored.size());
  return named(state_, name, {name, ir::Type::kF32, extents}, weight);
}

Tensor Graph::compute(const std::string& name, const Shape& shape, const Formula& formula, const std::string& type) {
  GraphState& graph = Inside::of(*this);
  claim(graph, name);
  const std::vector<ir::Expr> extents = checked_shape(graph, name, shape, false);
  const ir::Expr value = evaluate(graph, name, formula, axes_of(extents));
  const ir::Type stored = type.empty() ? value->type : stored_type(name, type);
  const auto element = [&](ir::Axes) { return converted(value, stored); };
  return named(state_, name, graph.fused.graph.compute(name, {extents.begin(), extents.end()}, element, stored));
}

Tensor Graph::sum(const std::string& name, const Shape& shape, const Expr& length, const Formula& formula) {
  return reduce(state_, ir::Reducer::kSum, name, shape, length, formula);
}

Tensor Graph::max(const std::string& name, const Shape& shape, const Expr& length, const Formula& formula) {
  return reduce(state_, ir::Reducer::kMax, name, shape, length, formula);
}

Tensor Graph::min(const std::string& name, const Shape& shape, const Expr& length, const Formula& formula) {
  return reduce(state_, ir::Reducer::kMin, name, shape, length, formula);
}

Tensor Graph::linear(const std::string& name, const Tensor& x, const Tensor& weight, const std::string& operands) {
  GraphState& graph = Inside::of(*this);
  claim(graph, name);
  const TensorState& rows = Inside::of(x);
  const TensorState& matrix = Inside::of(weight);
  if (rows.graph.get() != &graph || matrix.graph.get() != &graph) fail(name, ": its tensors are of another graph");
  if (!matrix.weight || rows.weight) fail(name, ": the second operand must be a weight, and the first must not");
  if (rows.stored.extents.size() != 2 || as_integer(rows.stored.extents[1]) != matrix.weight->columns ||
      widened(rows.stored.type) != ir::Type::kF32)
    fail(name, ": x must be a matrix of floats with ", matrix.weight->columns, " columns, as the weight has");
  if (operands != "int8" && operands != "float16" && operands != "float32")
    fail(name, ": operands is '", operands, "', and must be int8, float16 or float32");
  graph.fused.graph.operand_type = operands == "float16" ? ir::Type::kF16 : ir::Type::kF32;
  graph.fused.graph.operand_bytes = operands == "int8" ? 1 : 0;
  return named(state_, name, ops::linear(graph.fused.graph, name, rows.stored, *matrix.weight));
}

void Graph::output(const std::string& name, const Shape& shape, const Formula& formula, const std::string& type) {
  GraphState& graph = Inside::of(*this);
  claim(graph, name);
  const std::vector<ir::Expr> extents = checked_shape(graph, name, shape, false);
  const ir::Expr value = evaluate(graph, name, formula, axes_of(extents));
  const ir::Tensor port = add_port(graph, name, true, extents, type);
  graph.names.insert(name);
  graph.fused.graph.scatter(name, {extents.begin(), extents.end()}, [&](ir::Axes axes) {
    return std::vector<ir::Assignment>{{port.name, {axes.begin(), axes.end()}, converted(value, port.type)}};
  });
  graph.fused.graph.definitions.back().block.name = port.name;
}

}  // namespace treadle::lang
