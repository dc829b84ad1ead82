#include "compiler/count_work.h"

#include <algorithm>
#include <array>

#include "ir/walk.h"

namespace treadle::compiler {
namespace {

using ir::Expr;
using ir::Op;

double range_of(const Expr& expr) { return static_cast<double>(expr->bounds.high - expr->bounds.low + 1); }

// How many values an index takes, at most.
double values_of(const Expr& index) {
  if (index->args.empty()) return range_of(index);
  double combinations = 1;
  for (const Expr& arg : index->args) combinations *= values_of(arg);
  return std::min(combinations, range_of(index));
}

// Of the loops that `exprs` depend on.
double turns_of(const std::vector<Expr>& exprs, const ir::Nest& nest) {
  double turns = 1;
  for (const ir::Loop* loop : nest) {
    const bool is_used = std::ranges::any_of(exprs, [&](const Expr& expr) { return uses(expr, loop->name()); });
    if (is_used) turns *= static_cast<double>(loop->extent->bounds.high);
  }
  return turns;
}

double elements_at(const std::vector<Expr>& indices, const ir::Nest& nest) {
  double combinations = 1;
  for (const Expr& index : indices) combinations *= values_of(index);
  return std::min(combinations, turns_of(indices, nest));
}

bool is_arithmetic(const ir::Node& node) {
  constexpr std::array kMoves = {Op::kConstant, Op::kLoad, Op::kSelect, Op::kBitcast, Op::kToFloat, Op::kHalfToFloat};
  return node.type == ir::Type::kF32 && std::ranges::count(kMoves, node.op) == 0;
}

class Counter {
 public:
  void add_block(const ir::Block& block, const ir::Nest& nest) {
    std::vector<Expr> variables;
    for (const ir::Loop* loop : nest) {
      variables.push_back(loop->variable);
      work_.depends_on_length |= !loads_in(loop->extent).empty();
    }
    for (const ir::Assignment& assignment : block.assignments) {
      elements_[assignment.buffer] += elements_at(assignment.indices, nest);
      if (assignment.reducer != ir::Reducer::kNone) work_.operations += turns_of(variables, nest);
      visit(assignment.value, [&](const Expr& expr) {
        if (!seen_.insert(expr->id).second) return;
        if (expr->op == Op::kLoad) elements_[expr->name] += elements_at(expr->args, nest);
        if (is_arithmetic(*expr)) work_.operations += turns_of({expr}, nest);
      });
    }
  }

  Work total(const ir::Kernel& kernel) {
    for (const ir::Buffer& buffer : kernel.buffers) {
      if (buffer.argument < 0) continue;
      double size = 1;
      for (const int64_t extent : buffer.shape) size *= static_cast<double>(extent);
      work_.bytes += std::min(size, elements_[buffer.name]) * bits_of(buffer.type) / 8;
    }
    return work_;
  }

 private:
  Work work_;
  std::map<std::string, double> elements_;
  std::set<ir::ExprId> seen_;
};

}  // namespace

Work count_work(const ir::Kernel& algorithm) {
  Counter counter;
  ir::walk(algorithm.body, [&](const ir::Statement& statement, const ir::Nest& nest) {
    if (const auto* block = statement.as<ir::Block>()) counter.add_block(*block, nest);
  });
  return counter.total(algorithm);
}

Expr at_size(const Expr& expr, int count, int position) {
  return rewrite(expr, [&](const Expr& node) -> Expr {
    if (node->op == Op::kVariable && node->name == "count") return count;
    return node->op == Op::kLoad && node->name == "positions" ? position : node;
  });
}

Work count_work(ir::Kernel algorithm, int count, int position) {
  for (ir::Statement& statement : algorithm.body) {
    replace_exprs(statement, [&](const Expr& expr) { return at_size(expr, count, position); });
  }
  return count_work(algorithm);
}

}  // namespace treadle::compiler
