#pragma once

#include "cli/arguments.h"

namespace treadle::cli {

// `treadle devices --check`. Throws, after printing the report, if a check failed.
void check_devices(const Arguments& arguments);

}  // namespace treadle::cli
