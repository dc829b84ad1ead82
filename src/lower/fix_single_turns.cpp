#include "lower/passes.h"

namespace treadle::lower {

void fix_single_turns(ir::Kernel& kernel) {
  ir::Bindings zeros;
  std::map<std::string, std::set<std::string>> reduction_loops;
  std::map<std::string, ir::Expr> guards;
  walk(kernel.body, [&](const ir::Statement& statement, const ir::Nest&) {
    if (const auto* loop = statement.as<ir::Loop>()) {
      if (loop->variable->bounds.high == 0) zeros[loop->name()] = 0;
      reduction_loops[loop->reduces].insert(loop->name());
    }
    const auto* block = statement.as<ir::Block>();
    if (block == nullptr) return;
    // A condition on a reduction loop does not hold back the initial value, so it must keep one such variable.
    const std::set<std::string>& reduction = reduction_loops[block->name];
    ir::Expr& guard = guards[block->name] = ir::boolean(true);
    for (const ir::Expr& conjunct : conjuncts_of(block->guard)) {
      const ir::Expr fixed = substitute(conjunct, zeros);
      const bool changes_meaning = !is_true(fixed) && uses_any(conjunct, reduction) && !uses_any(fixed, reduction);
      guard = guard & (changes_meaning ? conjunct : fixed);
    }
  });
  substitute(kernel.body, zeros);
  kernel.body = transform(std::move(kernel.body), [&](ir::Statement statement) {
    if (auto* block = statement.as<ir::Block>()) block->guard = guards.at(block->name);
    return ir::Body{std::move(statement)};
  });
}

}  // namespace treadle::lower
