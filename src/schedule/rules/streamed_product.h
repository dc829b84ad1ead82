#pragma once

#include "schedule/rules/product.h"

namespace treadle::schedule {

// For a kernel's only product on matrix cores. Returns false, having changed nothing, if it or the target cannot
// stream.
bool schedule_streamed_product(Scheduler& s, const Product& product);

}  // namespace treadle::schedule
