// What an author's step must pass beyond its primitive's own checks, which trust the rules to be reasonable.
#pragma once

#include "schedule/schedule.h"
#include "target/target.h"

namespace treadle::lang {

bool has_instruction_for(const schedule::Step& step, const target::Target& target);

// Refuses a step that the target cannot run, or whose numbers would overflow or take without end to compile.
// After a throw, `schedule` may hold the step.
schedule::Names apply_checked(schedule::Schedule& schedule, const schedule::Step& step, const target::Target& target);

}  // namespace treadle::lang
