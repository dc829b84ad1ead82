#pragma once

#include <string>

#include "runtime/drivers/driver.h"
#include "support/files.h"

namespace treadle::measure {

// Gives each entry of the batch a result, unless it has one. The work is done in a copy of this process, which is
// replaced when an entry crashes, hangs or may have written astray. This process must have one thread and no driver
// loaded.
void measure_batch(const Path& folder, const std::string& device, const runtime::DeviceOptions& options);

}  // namespace treadle::measure
