#include "schedule/stage_factors.h"

#include <algorithm>
#include <ranges>

#include "schedule/site.h"
#include "support/error.h"

namespace treadle::schedule {
namespace {

using ir::Expr;
using ir::Loop;

// Those that it uses, the last one, and those on which their extents depend.
std::vector<Loop> axes_of(const Expr& factor, const ir::Definition& definition) {
  std::vector<Loop> axes = definition.reduction;
  for (const Loop& axis : std::views::reverse(definition.spatial)) {
    const auto depends = [&](const Loop& inner) { return uses(inner.extent, axis.name()); };
    if (uses(factor, axis.name()) || std::ranges::any_of(axes, depends)) axes.insert(axes.begin(), axis);
  }
  return axes;
}

}  // namespace

Names stage_factors(ir::Kernel& kernel, const Name& block, int64_t step) {
  auto [site, definition] = find_definition(kernel, block, "stage_factors");
  const bool sums_products = std::ranges::all_of(definition.block.assignments, [](const ir::Assignment& each) {
    return each.reducer == ir::Reducer::kSum && each.value->op == ir::Op::kMul && each.value->type == ir::Type::kF32;
  });
  if (!sums_products || definition.reduction.size() != 1 || !is_true(definition.block.guard) || step < 1)
    fail("stage_factors: block ", block, " must sum products of floats over one loop, in steps of at least 1");
  const Loop whole = definition.reduction[0];
  definition.reduction[0] = ir::make_loop(whole.name(), ceil_div(whole.extent, step) * step);
  const Expr k = definition.reduction[0].variable;
  const Expr inside = same(definition.reduction[0].extent, whole.extent) ? ir::boolean(true) : k < whole.extent;

  FreshNames fresh(kernel);
  Names names;
  std::vector<ir::Statement> copies;
  std::map<ir::ExprId, Expr> staged;
  for (ir::Assignment& assignment : definition.block.assignments) {
    std::vector<Expr> factors = assignment.value->args;
    for (Expr& factor : factors) {
      Expr& copied = staged[factor->id];
      if (!copied) {
        const Name name =
            names.emplace_back(fresh(assignment.buffer + (&factor == factors.data() ? ".left" : ".right")));
        const std::vector<Loop> axes = axes_of(select(inside, factor, 0), definition);
        ir::Bindings bindings;
        ir::Definition copy{.spatial = copy_loops(axes, name, fresh, bindings)};
        const Expr value = select(substitute(inside, bindings), substitute(factor, bindings), 0);
        copy.block = {.name = name, .assignments = {{name, variables_of(copy.spatial), value}}};
        copies.push_back(copy.statement());
        site.declare(kernel, {name, ir::Type::kF32, shape_of(axes)});
        copied = load(name, ir::Type::kF32, variables_of(axes));
      }
      factor = copied;
    }
    assignment.value = factors[0] * factors[1];
  }
  site.statement() = definition.statement();
  for (ir::Statement& copy : copies) site.insert_before(std::move(copy));
  return names;
}

}  // namespace treadle::schedule
