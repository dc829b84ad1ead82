// The plainest way to matrix cores, for an author who has tiled a product: both factors pass through shared memory.
#pragma once

#include "schedule/rules/scheduler.h"

namespace treadle::schedule {

// A loop that reads the tile, and the subgroups that share it.
struct SharedLoop {
  Name loop;
  int64_t subgroups = 1;
};

// `block` is a group's full tile of a sum of products. Returns the loop over steps of `depth` terms, and the blocks
// that copy the two factors.
Names multiply_through_shared(const Scheduler& s, const Name& block, const SharedLoop& rows, const SharedLoop& columns,
                              int64_t depth);

}  // namespace treadle::schedule
