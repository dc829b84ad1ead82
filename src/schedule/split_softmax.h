#pragma once

#include "schedule/site.h"

namespace treadle::schedule {

// The rewrite behind rfactor_online. `whole` is the maximum at `site` and the sums that follow it.
Names split_softmax(ir::Kernel& kernel, Site site, std::vector<ir::Definition> whole, int64_t parts, int64_t tile);

}  // namespace treadle::schedule
