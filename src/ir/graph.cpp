#include "ir/graph.h"

#include <algorithm>
#include <set>

#include "support/error.h"

namespace treadle::ir {
namespace {

// Axes are named by position, so that equal formulas are equal expressions.
std::vector<Loop> make_axes(const std::vector<Extent>& extents) {
  std::vector<Loop> axes;
  for (const Extent& extent : extents) axes.push_back(make_loop(cat('i', axes.size()), extent.of(variables_of(axes))));
  return axes;
}

}  // namespace

Graph::Graph(std::string name, int64_t max_count)
    : name(std::move(name)), count(max_count == 1 ? Expr(1) : variable("count", {1, max_count})) {}

Tensor Graph::declare(const std::string& name, Type type, std::vector<int64_t> shape, Role role, std::string storage) {
  Tensor tensor{name, type, {shape.begin(), shape.end()}};
  if (storage.empty()) storage = name;
  tensors.try_emplace(name, type, std::move(shape), role, std::move(storage));
  return tensor;
}

Expr Graph::add_size(const std::string& name, Bounds bounds) {
  // The sign keeps it apart from the names of loops and tensors.
  sizes_.push_back(variable('$' + name, {std::min(bounds.low, bounds.high - 1), bounds.high}));
  return bounds.low == bounds.high ? bounds.low : sizes_.back();
}

std::vector<Expr> Graph::scalars() const {
  std::vector<Expr> all = sizes_;
  if (count->op == Op::kVariable && !count->name.starts_with('$')) all.insert(all.begin(), count);
  return all;
}

Tensor Graph::declare_view(const std::string& name, Type type, const View& view, std::string storage) {
  std::vector<int64_t> shape;
  for (const Expr& extent : view.extents) shape.push_back(extent->bounds.high);
  Tensor tensor = declare(name, type, std::move(shape), Role::kWorking, std::move(storage));
  tensor.extents = view.extents;
  tensors.at(name).view = view;
  return tensor;
}

Tensor Graph::allocate(const std::string& hint, const std::vector<Expr>& extents, Type type) {
  std::vector<int64_t> shape;
  for (const Expr& extent : extents) shape.push_back(extent->bounds.high);
  Tensor tensor = declare(cat(hint, '#', tensors.size()), type, std::move(shape), Role::kTemporary);
  tensor.extents = extents;
  return tensor;
}

Tensor Graph::define(const std::string& hint, Definition definition, Assignment assignment, Type type) {
  std::vector<Expr> extents;
  std::vector<ExprId> key = {assignment.value->id, Expr(static_cast<int>(type))->id,
                             Expr(static_cast<int>(assignment.reducer))->id};
  for (const Loop& axis : definition.spatial) extents.push_back(axis.extent);
  for (const Expr& extent : extents) key.push_back(extent->id);
  for (const Loop& axis : definition.reduction) key.insert(key.end(), {axis.extent->id, assignment.initial->id});
  if (const auto found = defined_.find(key); found != defined_.end()) return found->second;

  const Tensor tensor = allocate(hint, extents, type);
  assignment.buffer = tensor.name;
  assignment.indices = variables_of(definition.spatial);
  definition.block = {.name = tensor.name, .assignments = {std::move(assignment)}};
  definitions.push_back(std::move(definition));
  return defined_[key] = tensor;
}

Tensor Graph::compute(const std::string& hint, const std::vector<Extent>& extents, const Formula& formula, Type type) {
  const std::vector<Loop> axes = make_axes(extents);
  return define(hint, {.spatial = axes}, {.value = formula(variables_of(axes))}, type);
}

Tensor Graph::reduce(const std::string& hint, Reducer reducer, const std::vector<Extent>& extents,
                     const Formula& formula, const Expr& initial) {
  const std::vector<Loop> axes = make_axes(extents);
  const Expr value = formula(variables_of(axes));
  return define(hint, {.spatial = {axes.begin(), axes.end() - 1}, .reduction = {axes.back()}},
                {.value = value, .reducer = reducer, .initial = initial ? initial : identity_of(reducer, value->type)},
                value->type);
}

void Graph::scatter(const std::string& hint, const std::vector<Extent>& extents,
                    const std::function<std::vector<Assignment>(Axes)>& assignments) {
  const std::vector<Loop> axes = make_axes(extents);
  definitions.push_back(
      {.spatial = axes,
       .block = {.name = cat(hint, "#s", definitions.size()), .assignments = assignments(variables_of(axes))}});
  // An equal formula may now read other values.
  defined_.clear();
}

void Graph::verify() const {
  std::set<std::string> written;
  for (const Definition& definition : definitions) {
    const auto check = [&](const std::string& tensor, size_t rank) -> const TensorInfo& {
      const auto found = tensors.find(tensor);
      if (found == tensors.end()) fail(name, ": ", definition.block.name, " uses the undeclared tensor ", tensor);
      if (found->second.shape.size() != rank) {
        fail(name, ": ", definition.block.name, " gives ", rank, " indices to ", tensor, ", which has ",
             found->second.shape.size(), " dimensions");
      }
      return found->second;
    };
    for (const Expr& load : definition.loads()) {
      if (check(load->name, load->args.size()).role == Role::kTemporary && !written.contains(load->name)) {
        fail(name, ": ", definition.block.name, " reads ", load->name, " before anything writes it");
      }
    }
    for (const Assignment& assignment : definition.block.assignments) {
      const TensorInfo& tensor = check(assignment.buffer, assignment.indices.size());
      if (tensor.role == Role::kWeight || tensor.role == Role::kConstant) {
        fail(name, ": ", definition.block.name, " writes ", assignment.buffer, ", which is constant");
      }
      if (assignment.value->type != widened(tensor.type)) {
        fail(name, ": ", definition.block.name, " stores an ", name_of(assignment.value->type), " in ",
             assignment.buffer, ", which holds ", name_of(tensor.type));
      }
      written.insert(assignment.buffer);
    }
  }
}

std::string hint_of(const std::string& name) { return name.substr(0, name.find('#')); }

}  // namespace treadle::ir
