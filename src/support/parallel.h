#pragma once

#include <cstddef>
#include <functional>

namespace treadle {

// Calls `work` for each index below `count`, on a few threads. If calls throw, so does this, as the lowest index did.
void for_each_in_parallel(size_t count, const std::function<void(size_t)>& work);

}  // namespace treadle
