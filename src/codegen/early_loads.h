#pragma once

#include <vector>

#include "ir/kernel.h"

namespace treadle::codegen {

// The stores with which a pipelined loop takes its loads for a later turn. Nothing in their own turn waits for those
// loads, so a compiler would move them to its end to save registers, and a back end must keep it from that.
inline std::vector<const ir::Store*> early_loads_of(const ir::Kernel& kernel, const ir::Loop& loop) {
  std::vector<const ir::Store*> stores;
  for (const ir::Statement& statement : loop.body) {
    const auto* store = statement.as<ir::Store>();
    if (loop.loads_ahead == 0 || store == nullptr || kernel.buffer(store->buffer).scope != ir::Scope::kRegister)
      continue;
    if (store->values[0]->op != ir::Op::kLoad) continue;
    const ir::Buffer& source = kernel.buffer(store->values[0]->name);
    if (source.argument >= 0 && !source.written) stores.push_back(store);
  }
  return stores;
}

}  // namespace treadle::codegen
