#include "lower/passes.h"

namespace treadle::lower {

void fix_single_turns(ir::Kernel& kernel) {
  ir::Bindings zeros;
  walk(kernel.body, [&](const ir::Statement& statement, const ir::Nest&) {
    const auto* loop = statement.as<ir::Loop>();
    if (loop != nullptr && loop->variable->bounds.high == 0) zeros[loop->name()] = 0;
  });
  substitute(kernel.body, zeros);
}

}  // namespace treadle::lower
