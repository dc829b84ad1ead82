#pragma once

#include <memory>

#include "runtime/drivers/cpu/thread_pool.h"
#include "runtime/drivers/driver.h"

namespace treadle::runtime::cpu {

// A command list that runs on `pool`. Copies and timestamps are launches too.
std::unique_ptr<CommandList> make_launch_list(ThreadPool& pool);

}  // namespace treadle::runtime::cpu
