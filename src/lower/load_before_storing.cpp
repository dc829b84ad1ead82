#include <algorithm>
#include <map>
#include <utility>

#include "ir/rewrite.h"
#include "ir/walk.h"
#include "lower/passes.h"
#include "support/text.h"

namespace treadle::lower {
namespace {

using ir::Expr;

// Each takes a register until its store.
constexpr size_t kLoadsAtOnce = 32;

bool only_stores(const ir::Kernel& kernel, const ir::Statement& statement) {
  if (const auto* when = statement.as<ir::When>()) {
    return std::ranges::all_of(when->body, [&](const ir::Statement& inner) { return only_stores(kernel, inner); });
  }
  const auto* store = statement.as<ir::Store>();
  return store != nullptr && kernel.buffer(store->buffer).scope == ir::Scope::kGlobal;
}

// Some stores, and the loads that go before them all.
class Row {
 public:
  explicit Row(ir::Kernel& kernel) : kernel_(kernel) {}

  void add(ir::Statement statement, ir::Body& into) {
    replace_exprs(statement, [&](const Expr& expr) { return from_registers(expr); });
    stores_.push_back(std::move(statement));
    if (loads_.size() >= kLoadsAtOnce) finish(into);
  }

  void finish(ir::Body& into) {
    for (ir::Body* part : {&loads_, &stores_}) std::ranges::move(std::exchange(*part, {}), std::back_inserter(into));
    replaced_.clear();
  }

 private:
  Expr from_registers(const Expr& expr) {
    if (expr->args.empty()) return expr;
    Expr& result = replaced_[expr->id];
    if (result) return result;
    if (expr->op == ir::Op::kLoad && can_load_early(kernel_, expr)) {
      const std::string name = cat("before.", kernel_.buffers.size());
      kernel_.buffers.push_back({name, expr->type, {1}, ir::Scope::kRegister});
      loads_.push_back({ir::Store{name, expr->type, 0, {expr}}});
      return result = load(name, expr->type, {0});
    }
    std::vector<Expr> args;
    for (const Expr& arg : expr->args) args.push_back(from_registers(arg));
    return result = std::ranges::equal(args, expr->args, ir::same) ? expr : with_args(expr, args);
  }

  ir::Kernel& kernel_;
  std::map<ir::ExprId, Expr> replaced_;
  ir::Body loads_;
  ir::Body stores_;
};

void hoist_in(ir::Kernel& kernel, ir::Body& body) {
  std::vector<bool> stores;
  for (const ir::Statement& statement : body) stores.push_back(only_stores(kernel, statement));
  ir::Body result;
  Row row(kernel);
  for (size_t i = 0; i < body.size(); ++i) {
    if (stores[i] && ((i > 0 && stores[i - 1]) || (i + 1 < body.size() && stores[i + 1]))) {
      row.add(std::move(body[i]), result);
      continue;
    }
    row.finish(result);
    if (ir::Body* inner = body_of(body[i])) hoist_in(kernel, *inner);
    result.push_back(std::move(body[i]));
  }
  row.finish(result);
  body = std::move(result);
}

}  // namespace

void load_before_storing(ir::Kernel& kernel) { hoist_in(kernel, kernel.body); }

}  // namespace treadle::lower
