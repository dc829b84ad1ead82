// A tensor written as index arithmetic: the unit of both a graph and an unscheduled kernel.
#pragma once

#include <optional>
#include <vector>

#include "ir/kernel.h"
#include "ir/rewrite.h"

namespace treadle::ir {

// A perfect nest of serial loops around one block: the spatial axes, then the reduction axes.
struct Definition {
  std::vector<Loop> spatial;
  std::vector<Loop> reduction;
  Block block;

  Statement statement() const;
  // Whether each assignment writes exactly element [spatial axes], with no guard.
  bool is_dense() const;
  // Whether it sums products in which one factor serves a whole spatial axis, as in a matrix product.
  bool is_contraction() const;
  // Whether `load` reads exactly element [spatial axes].
  bool reads_in_place(const Expr& load) const;
  std::vector<Expr> loads() const;
  // Binds the spatial axes to `indices`.
  Bindings at(std::span<const Expr> indices) const;
};

// Empty unless `statement` has that form.
std::optional<Definition> as_definition(const Statement& statement);

std::vector<Expr> variables_of(std::span<const Loop> loops);
// Whether the loops have equal extents, once those of `b` are written in the variables of `a`.
bool same_extents(std::span<const Loop> a, std::span<const Loop> b);
// The factors of a product, however it is bracketed.
std::vector<Expr> factors_of(const Expr& product);

// Replaces each load of what the dense, reduction-free `producer` writes with its formula.
void inline_into(Statement& consumer, const Definition& producer);

}  // namespace treadle::ir
