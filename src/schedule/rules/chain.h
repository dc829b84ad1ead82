// scores = first contraction; peak = their maximum along one axis; sums of exp(score - peak), alone and times a
// second operand; an output that combines the sums.
#pragma once

#include "schedule/rules/scheduler.h"

namespace treadle::schedule {

struct Chain {
  Name scores;
  Name peak;
  Name total;
  Name mixed;
  Name output;
};

// Returns false, and changes nothing, unless the operands are f16 and the shapes fit the target's instruction.
bool schedule_chain_on_matrix_cores(Scheduler& s, const Chain& chain);

}  // namespace treadle::schedule
