#pragma once

#include "schedule/primitives.h"

namespace treadle::schedule {

// Gives each distinct factor of a block's products an f32 buffer and a block of its own, whose names it returns. The
// sum grows to a multiple of `step`, and the new terms' factors are zeros, so that tiles of them need no guard.
Names stage_factors(ir::Kernel& kernel, const Name& block, int64_t step);

}  // namespace treadle::schedule
