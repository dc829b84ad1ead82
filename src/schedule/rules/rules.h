// The default rules. A rule that finds no structure of its own in the kernel returns false, and changes nothing.
#pragma once

#include "schedule/rules/scheduler.h"

namespace treadle::schedule {

// A contraction, a softmax along one of its axes, and a contraction over that axis.
bool schedule_chain(Scheduler& s);
// Whether that makes a long pass, over a language model's cache or for many rows.
bool is_long_chain(const Scheduler& s);
// Contractions, with their prologues and epilogues.
bool schedule_contractions(Scheduler& s);
// Whether neighbouring results read neighbouring elements, and neighbouring terms do not.
bool reduces_columns(const Scheduler& s, const Name& block);
// Whether it follows a language model's count of tokens, which is often far below its bound.
inline bool is_counted(const ir::Loop& loop) { return uses(loop.extent, "count"); }
// Row reductions, or else elementwise work: `blocks` are at the root, and no contraction is among them.
void schedule_rows(Scheduler& s, const Names& blocks);

}  // namespace treadle::schedule
