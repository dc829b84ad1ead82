// Walking and rewriting a kernel's statements.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "ir/kernel.h"
#include "ir/rewrite.h"

namespace treadle::ir {

// The body of a Loop or a When; null for the other statements.
Body* body_of(Statement& statement);
const Body* body_of(const Statement& statement);

// The loops around a statement, outermost first.
using Nest = std::vector<const Loop*>;

// Each statement before those inside it.
void walk(const Body& body, const std::function<void(const Statement&, const Nest&)>& action);
// Replaces each statement, after those inside it, with any number of statements.
Body transform(Body body, const std::function<Body(Statement)>& change);

// Every expression of `statement` and of the statements inside it. A loop's variable is not one.
void for_each_expr(const Statement& statement, const std::function<void(const Expr&)>& action);
void replace_exprs(Statement& statement, const std::function<Expr(const Expr&)>& replace);
void substitute(Body& body, const Bindings& bindings);

std::set<std::string> buffers_read(const Statement& statement);
std::set<std::string> buffers_written(const Statement& statement);
// Whether one writes what the other reads or writes.
bool conflict(const Statement& a, const Statement& b);

// `inner` inside `loops`, whose own bodies are ignored.
Statement nest_in(std::vector<Loop> loops, Statement inner);

// Gives loops, blocks and buffers new names. A name that `rename` returns unchanged stays.
void rename(Statement& statement, const std::function<std::string(const std::string&)>& rename);

}  // namespace treadle::ir
