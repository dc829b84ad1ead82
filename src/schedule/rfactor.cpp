#include <algorithm>
#include <numeric>

#include "schedule/site.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace treadle::schedule {

using ir::Expr;
using ir::Loop;

Names rfactor(ir::Kernel& kernel, const Name& name) {
  const Name owner = find_loop(kernel, name).loop().reduces;
  if (owner.empty()) fail("rfactor: loop ", name, " does not reduce");
  const Site inner = find_block(kernel, owner);
  ir::Block& block = inner.block();
  const auto top = std::ranges::find(inner.nest, owner, &Loop::reduces);
  const Site site = find_loop(kernel, (*top)->name());

  // The partial results have a dimension for each loop that still tells them apart. The factored one is last,
  // so that vector lanes are neighbours.
  std::vector<Loop> axes;
  std::set<Name> others;
  Loop* factored = nullptr;
  for (Loop* loop : std::span(top, inner.nest.end())) {
    if (loop->name() == name) {
      factored = loop;
    } else if (loop->reduces == owner) {
      others.insert(loop->name());
    } else {
      axes.push_back({loop->variable, loop->extent, loop->kind, "", loop->thread_stride});
    }
  }
  axes.push_back({factored->variable, factored->extent, factored->kind, "", factored->thread_stride});
  for (const Loop& axis : axes) {
    if (uses_any(axis.extent, others) || uses(axis.extent, name)) {
      fail("rfactor: the extent of loop ", axis.name(), " depends on a reduction loop");
    }
  }

  FreshNames fresh(kernel);
  ir::Block sum{.name = fresh(owner + ".combine")};
  ir::Bindings bindings;
  std::vector<Loop> loops = copy_loops(axes, sum.name, fresh, bindings);
  for (size_t i = 0; i < loops.size(); ++i) {
    // The combining block keeps each element with the thread that holds its partial results.
    const bool stays = axes[i].kind != ir::LoopKind::kVector || i + 1 == loops.size();
    loops[i].kind = stays ? axes[i].kind : ir::LoopKind::kUnrolled;
    loops[i].thread_stride = axes[i].thread_stride;
  }
  loops.back().reduces = sum.name;
  for (const Expr& conjunct : conjuncts_of(block.guard)) {
    if (!uses_any(conjunct, others)) sum.guard = sum.guard & substitute(conjunct, bindings);
  }
  for (ir::Assignment& assignment : block.assignments) {
    const Name partial = fresh(assignment.buffer + ".part");
    const ir::Type type = assignment.value->type;
    site.declare(kernel, {partial, type, shape_of(axes)});
    sum.assignments.push_back({assignment.buffer,
                               {},
                               load(partial, type, variables_of(loops)),
                               assignment.reducer,
                               assignment.initial ? substitute(assignment.initial, bindings) : Expr()});
    for (const Expr& index : assignment.indices) sum.assignments.back().indices.push_back(substitute(index, bindings));
    assignment = {partial, variables_of(axes), assignment.value, assignment.reducer,
                  identity_of(assignment.reducer, type)};
  }
  factored->reduces.clear();
  Names names = {sum.name, loops.back().name()};
  site.insert_after(nest_in(std::move(loops), {std::move(sum)}));
  return names;
}

Name split_sum(ir::Kernel& kernel, const Name& block, int64_t terms) {
  constexpr int64_t kMostParts = 64;
  auto [site, whole] = find_definition(kernel, block, "split_sum");
  const auto length = whole.reduction.size() == 1 ? as_integer(whole.reduction[0].extent) : std::nullopt;
  if (!length || !whole.is_dense())
    fail("split_sum: block ", block, " needs one element for each point, and one reduction loop of constant extent");
  if (terms < 1 || terms > *length || *length > terms * kMostParts)
    fail("split_sum: the ", *length, " terms of block ", block, " make no 1 to ", kMostParts, " parts of ", terms);
  const int64_t parts = ceil_div(*length, terms);
  FreshNames fresh(kernel);
  ir::Definition partial{.block = {.name = fresh(block + ".partial")}};
  ir::Bindings bindings;
  partial.spatial = copy_loops(whole.spatial, partial.block.name, fresh, bindings);
  partial.spatial.insert(partial.spatial.begin(), ir::make_loop(fresh(partial.block.name + ".part"), parts));
  // The first part is the short one, so that the bounds of an index show it to be inside the sum.
  const int64_t unit = std::gcd(*length, terms);
  const Expr start = partial.spatial[0].variable * (terms / unit) - (parts * terms - *length) / unit;
  partial.reduction = {ir::make_loop(fresh(partial.block.name + ".k"), min(start, 0) * unit + terms)};
  bindings[whole.reduction[0].name()] = max(start, 0) * unit + partial.reduction[0].variable;

  for (ir::Assignment& assignment : whole.block.assignments) {
    const Name name = fresh(assignment.buffer + ".parts");
    const ir::Type type = assignment.value->type;
    site.declare(kernel, {name, type, shape_of(partial.spatial)});
    partial.block.assignments.push_back({name, variables_of(partial.spatial), substitute(assignment.value, bindings),
                                         assignment.reducer, identity_of(assignment.reducer, type)});
    Expr total = assignment.initial;
    std::vector<Expr> indices = assignment.indices;
    indices.insert(indices.begin(), 0);
    for (int64_t part = 0; part < parts; ++part) {
      indices[0] = part;
      total = combine(assignment.reducer, total, load(name, type, indices));
    }
    assignment = {assignment.buffer, assignment.indices, total};
  }
  whole.reduction.clear();
  site.statement() = whole.statement();
  site.insert_before(partial.statement());
  return partial.block.name;
}

}  // namespace treadle::schedule
