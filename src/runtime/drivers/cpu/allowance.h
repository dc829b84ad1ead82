// How much of the machine this process may use. `root` is the folder that holds proc/ and sys/.
// A system without those files sets no limit.
#pragma once

#include <cstdint>
#include <span>

#include "support/files.h"

namespace treadle::runtime::cpu {

// One for each physical core among `processors`, but no more than the control groups' quotas pay for.
int useful_threads(std::span<const int> processors, const Path& root = "/");

// What can be allocated without swapping or passing a control group's limit.
uint64_t free_memory(const Path& root = "/");

}  // namespace treadle::runtime::cpu
