// Walking and rebuilding expressions. Each shared subexpression is handled once.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "ir/expr.h"

namespace treadle::ir {

// Operands before their users.
void visit(const Expr& expr, const std::function<void(const Expr&)>& action);

// Rebuilds from the leaves up. `change` sees each node with its new operands, and returns it or a replacement.
using ExprChange = std::function<Expr(const Expr&)>;
Expr rewrite(const Expr& expr, const ExprChange& change);

using Bindings = std::map<std::string, Expr>;
Expr substitute(const Expr& expr, const Bindings& bindings);

bool uses(const Expr& expr, const std::string& variable);
bool uses_any(const Expr& expr, const std::set<std::string>& variables);
std::vector<Expr> loads_in(const Expr& expr);
// The conditions that `condition` joins with "and"; none if it is true.
std::vector<Expr> conjuncts_of(const Expr& condition);

}  // namespace treadle::ir
