#pragma once

#include "schedule/schedule.h"
#include "target/target.h"

namespace treadle::schedule {

// Applies the rule that fits the kernel's structure: chained contraction, contraction, row reduction or
// elementwise. Each rule is a space, spanned by Schedule::choose, whose defaults are analytic.
void apply_default_schedule(Schedule& schedule, const target::Target& target);

}  // namespace treadle::schedule
