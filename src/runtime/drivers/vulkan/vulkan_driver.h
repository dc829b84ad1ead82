// GPUs through Vulkan 1.3. The loader is opened at run time, so a machine without one only lists no such device.
#pragma once

#include <memory>

#include "runtime/drivers/driver.h"

namespace treadle::runtime {

// Never throws: whatever makes the loader or a device unusable is in the report's `problems`.
DriverReport list_vulkan_devices();

// `index` is that of a listed device.
std::unique_ptr<Device> open_vulkan_device(int index);

}  // namespace treadle::runtime
