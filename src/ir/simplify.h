// The rules behind make(). Only src/ir includes this.
#pragma once

#include "ir/expr.h"

namespace treadle::ir {

// Derives the bounds and the id, and applies no rule.
Expr seal(Node node);
Expr seal(Op op, Type type, std::vector<Expr> args);

// A simpler form of `node`, whose operands are already simple; null if there is none.
Expr simplify(const Node& node);
Expr simplify_bits(const Node& node);

}  // namespace treadle::ir
