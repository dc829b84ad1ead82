// The targets of the ROCm and CUDA back ends: one for each processor.
#pragma once

#include <vector>

#include "target/target.h"

namespace treadle::target {

std::vector<Target> rocm_targets();
// Oldest first. A device also runs the code of earlier ones.
std::vector<Target> cuda_targets();

// For a device of either driver. Throws, naming its processor, if there is no target for that.
Target native_gpu_target_for(const runtime::DeviceInfo& device);

// The share of a core's wave slots that whole groups of a kernel can fill. `registers` are a lane's.
double amd_occupancy(const Target& target, int threads, int registers, int shared_bytes);

}  // namespace treadle::target
