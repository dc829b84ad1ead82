// The compile cache's part for programs that come from no checkpoint: kernels/PURPOSE/STATE.tlib.
#pragma once

#include "compiler/scheduled_model.h"

namespace treadle::compiler {

// With the device's winners. A cache that cannot be read or written only costs time.
runtime::Library cached_library(const Program& program, const target::Target& target, const runtime::DeviceInfo& device,
                                const Traces& traces);

}  // namespace treadle::compiler
