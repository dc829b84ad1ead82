// The cost model's prior: how long a lowered kernel should take, from the roofline and from what one thread does.
#pragma once

#include "compiler/count_work.h"
#include "lower/lower.h"
#include "tune/workload.h"

namespace treadle::tune {

struct Estimate {
  double seconds = 0;
  int64_t instructions = 0;  // in the code, each counted once
};

// `occupancy` is the share of a core's threads that its registers allow.
Estimate estimate_time(const lower::Lowered& lowered, const compiler::Work& work, const Step& step,
                       const target::Target& target, double occupancy = 1);

}  // namespace treadle::tune
