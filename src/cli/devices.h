// What the commands know about this machine's devices.
#pragma once

#include <span>
#include <string>

#include "runtime/drivers/driver.h"
#include "support/json.h"

namespace treadle::cli {

// What --device auto means for a model that is still to be compiled: the best device that the compiler has a target
// for. Says which better ones it passed over.
runtime::DeviceInfo best_device_with_target();

// What `treadle devices --json` prints.
Json describe_devices(std::span<const runtime::DriverReport> reports);
// The "problems" of such a description, as a paragraph.
std::string format_problems(const Json& description);

}  // namespace treadle::cli
