// The processor as a device.
#pragma once

#include <memory>

#include "runtime/drivers/driver.h"

namespace treadle::runtime {

// The environment variable TREADLE_CPU_FEATURES hides the features above a level; see processor.h.
DriverReport list_cpu_devices();
std::unique_ptr<Device> open_cpu_device(const DeviceOptions& options);

}  // namespace treadle::runtime
