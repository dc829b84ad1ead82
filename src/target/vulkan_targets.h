// The targets of the Vulkan back end.
#pragma once

#include <vector>

#include "target/target.h"

namespace treadle::target {

// Fastest first. Any device with Vulkan 1.3 runs the last.
std::vector<Target> portable_vulkan_targets();

// Fastest first. Any phone with Vulkan 1.3 runs the last.
std::vector<Target> phone_targets();

Target steam_deck_target();

Target vulkan_target_for(const runtime::DeviceInfo& device);

}  // namespace treadle::target
