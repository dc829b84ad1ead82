#pragma once

#include <span>
#include <string_view>

#include "runtime/drivers/driver.h"

namespace treadle::runtime {

// The device that `name` stands for. "auto" is the best of all and a driver's name is the best of that driver's:
// the earliest DeviceKind, then the most free memory. Throws, saying what there is, if `name` matches none.
DeviceInfo choose_device(std::string_view name, std::span<const DriverReport> reports);

}  // namespace treadle::runtime
