#include "ir/definition.h"

#include <algorithm>

#include "ir/walk.h"

namespace treadle::ir {

Statement Definition::statement() const {
  std::vector<Loop> loops = spatial;
  for (Loop loop : reduction) {
    loop.reduces = block.name;
    loops.push_back(std::move(loop));
  }
  return nest_in(std::move(loops), {block});
}

bool Definition::is_dense() const {
  return is_true(block.guard) && std::ranges::all_of(block.assignments, [&](const Assignment& assignment) {
           return std::ranges::equal(assignment.indices, variables_of(spatial), same) &&
                  (assignment.reducer == Reducer::kNone || assignment.initial);
         });
}

bool Definition::is_contraction() const {
  const Assignment& first = block.assignments.front();
  if (reduction.empty() || first.reducer != Reducer::kSum || first.value->op != Op::kMul) return false;
  const auto reduced = [&](const Expr& side) {
    return std::ranges::any_of(reduction, [&](const Loop& axis) { return uses(side, axis.name()); });
  };
  const Expr& left = first.value->args[0];
  const Expr& right = first.value->args[1];
  return reduced(left) && reduced(right) && std::ranges::any_of(spatial, [&](const Loop& axis) {
           return uses(left, axis.name()) != uses(right, axis.name());
         });
}

bool Definition::reads_in_place(const Expr& load) const {
  return std::ranges::equal(load->args, variables_of(spatial), same);
}

std::vector<Expr> Definition::loads() const {
  std::vector<Expr> all;
  for_each_expr(statement(), [&](const Expr& expr) {
    for (const Expr& load : loads_in(expr)) all.push_back(load);
  });
  return all;
}

Bindings Definition::at(std::span<const Expr> indices) const {
  Bindings bindings;
  for (size_t i = 0; i < spatial.size(); ++i) bindings[spatial[i].name()] = indices[i];
  return bindings;
}

std::optional<Definition> as_definition(const Statement& statement) {
  Definition definition;
  const Statement* inner = &statement;
  while (const Loop* loop = inner->as<Loop>()) {
    if (loop->kind != LoopKind::kSerial || loop->body.size() != 1 || !loop->locals.empty()) return {};
    if (loop->reduces.empty() && !definition.reduction.empty()) return {};
    (loop->reduces.empty() ? definition.spatial : definition.reduction)
        .push_back({.variable = loop->variable, .extent = loop->extent});
    inner = loop->body.data();
  }
  if (inner->as<Block>() == nullptr) return {};
  definition.block = *inner->as<Block>();
  return definition;
}

std::vector<Expr> variables_of(std::span<const Loop> loops) {
  std::vector<Expr> variables;
  for (const Loop& loop : loops) variables.push_back(loop.variable);
  return variables;
}

bool same_extents(std::span<const Loop> a, std::span<const Loop> b) {
  if (a.size() != b.size()) return false;
  Bindings bindings;
  for (size_t i = 0; i < a.size(); ++i) {
    if (!same(a[i].extent, substitute(b[i].extent, bindings))) return false;
    bindings[b[i].name()] = a[i].variable;
  }
  return true;
}

std::vector<Expr> factors_of(const Expr& product) {
  if (product->op != Op::kMul) return {product};
  std::vector<Expr> factors = factors_of(product->args[0]);
  for (const Expr& factor : factors_of(product->args[1])) factors.push_back(factor);
  return factors;
}

void inline_into(Statement& consumer, const Definition& producer) {
  replace_exprs(consumer, [&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) {
      if (node->op != Op::kLoad) return node;
      const auto found = std::ranges::find(producer.block.assignments, node->name, &Assignment::buffer);
      return found == producer.block.assignments.end() ? node : substitute(found->value, producer.at(node->args));
    });
  });
}

}  // namespace treadle::ir
