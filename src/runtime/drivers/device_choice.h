#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/drivers/driver.h"

namespace treadle::runtime {

// Best first: the earliest DeviceKind, then rocm before cuda before vulkan, then the most free memory.
std::vector<DeviceInfo> rank_devices(std::span<const DriverReport> reports);

// The device that `name` stands for. "auto" is the best of all but software GPUs, and a driver's name is the best of
// that driver's. Throws, saying what there is, if `name` matches none.
DeviceInfo choose_device(std::string_view name, std::span<const DriverReport> reports);

// Opens a device that list_devices gave, without listing them all again.
std::unique_ptr<Device> open_listed_device(const DeviceInfo& device, const DeviceOptions& options = {});

}  // namespace treadle::runtime
