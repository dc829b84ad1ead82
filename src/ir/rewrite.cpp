#include "ir/rewrite.h"

#include <unordered_map>
#include <unordered_set>

namespace treadle::ir {
namespace {

using Seen = std::unordered_set<ExprId, ExprId::Hash>;
using Rewritten = std::unordered_map<ExprId, Expr, ExprId::Hash>;

void visit_once(const Expr& expr, const std::function<void(const Expr&)>& action, Seen& seen) {
  if (!seen.insert(expr->id).second) return;
  for (const Expr& arg : expr->args) visit_once(arg, action, seen);
  action(expr);
}

Expr rewrite_once(const Expr& expr, const ExprChange& change, Rewritten& done) {
  if (expr->args.empty()) return change(expr);
  if (const auto found = done.find(expr->id); found != done.end()) return found->second;
  std::vector<Expr> args;
  args.reserve(expr->args.size());
  bool changed = false;
  for (const Expr& arg : expr->args) {
    args.push_back(rewrite_once(arg, change, done));
    changed |= !same(args.back(), arg);
  }
  Expr result = changed ? with_args(expr, std::move(args)) : expr;
  // If the node simplified to one of its new operands, `change` has already seen that.
  if (result->op == expr->op) result = change(result);
  return done[expr->id] = result;
}

}  // namespace

void visit(const Expr& expr, const std::function<void(const Expr&)>& action) {
  Seen seen;
  visit_once(expr, action, seen);
}

Expr rewrite(const Expr& expr, const ExprChange& change) {
  Rewritten done;
  return rewrite_once(expr, change, done);
}

Expr substitute(const Expr& expr, const Bindings& bindings) {
  return rewrite(expr, [&](const Expr& node) {
    if (node->op != Op::kVariable) return node;
    const auto found = bindings.find(node->name);
    return found == bindings.end() ? node : found->second;
  });
}

bool uses(const Expr& expr, const std::string& variable) { return uses_any(expr, {variable}); }

bool uses_any(const Expr& expr, const std::set<std::string>& variables) {
  bool found = false;
  visit(expr, [&](const Expr& node) { found |= node->op == Op::kVariable && variables.contains(node->name); });
  return found;
}

std::vector<Expr> loads_in(const Expr& expr) {
  std::vector<Expr> loads;
  visit(expr, [&](const Expr& node) {
    if (node->op == Op::kLoad) loads.push_back(node);
  });
  return loads;
}

std::vector<Expr> conjuncts_of(const Expr& condition) {
  if (is_true(condition)) return {};
  if (condition->op != Op::kAnd) return {condition};
  std::vector<Expr> all = conjuncts_of(condition->args[0]);
  for (const Expr& conjunct : conjuncts_of(condition->args[1])) all.push_back(conjunct);
  return all;
}

}  // namespace treadle::ir
