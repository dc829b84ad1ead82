#pragma once

#include "runtime/drivers/module_api/api.h"

namespace treadle::runtime::module_api {

// All of a DeviceInfo but its index and its memory, which needs the device opened. Throws if the GPU is too old.
DeviceInfo describe_gpu(const Api& api, int device);

}  // namespace treadle::runtime::module_api
