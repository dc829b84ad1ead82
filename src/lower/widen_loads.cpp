#include "ir/linear.h"
#include "lower/passes.h"
#include "support/arithmetic.h"

namespace treadle::lower {
namespace {

using ir::Expr;

// `load` as one element of an aligned load of `width`; null if its place in one is not a constant.
Expr as_part_of(const Expr& load, int width) {
  ir::Linear index = linear_form(load->args[0]);
  ir::Node wide = *load;
  wide.width = width;
  wide.integer = floor_mod(index.constant, width);
  index.constant -= wide.integer;
  wide.args = {to_expr(std::move(index))};
  return known_divisor(wide.args[0]) % width == 0 ? make(std::move(wide)) : Expr();
}

}  // namespace

void widen_loads(ir::Kernel& kernel) {
  const auto in_memory = [&](const Expr& node) {
    return node->op == ir::Op::kLoad && node->width == 1 && kernel.buffer(node->name).scope != ir::Scope::kRegister;
  };
  // Inner loads change the indices of outer ones, so widths are chosen for the loads as they are now.
  std::map<std::tuple<std::string, ir::ExprId, int>, std::set<int64_t>> wanted;
  const auto key = [](const Expr& part) { return std::tuple(part->name, part->args[0]->id, part->width); };
  for (const ir::Statement& statement : kernel.body) {
    for_each_expr(statement, [&](const Expr& expr) {
      for (const Expr& load : loads_in(expr)) {
        for (const int width : {2, 4}) {
          if (const Expr part = in_memory(load) ? as_part_of(load, width) : Expr())
            wanted[key(part)].insert(part->integer);
        }
      }
    });
  }
  const auto narrowed = [](const Expr& node) {
    return node->op == ir::Op::kLoad && node->width > 1
               ? load(node->name, node->stored, {node->args[0] + node->integer})
               : node;
  };
  rewrite_kernel(kernel, [&](const Expr& node) {
    if (!in_memory(node)) return node;
    const Expr original = rewrite(node, narrowed);
    for (const int width : {4, 2}) {
      const Expr part = as_part_of(original, width);
      if (!part || std::ssize(wanted[key(part)]) < width) continue;
      if (Expr wide = as_part_of(node, width)) return wide;
    }
    return node;
  });
}

}  // namespace treadle::lower
