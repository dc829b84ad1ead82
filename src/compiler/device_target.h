#pragma once

#include "runtime/drivers/driver.h"
#include "target/target.h"

namespace treadle::compiler {

// The target that gets the most from exactly this device and driver. It may open the device to try things out.
target::Target device_target(const runtime::DeviceInfo& device);

}  // namespace treadle::compiler
