#pragma once

#include <string>

#include "support/json.h"

namespace treadle::cli {

// A table of what compiler::report_on wrote. Throws, naming `file`, if the report is not of that form.
std::string format_kernel_report(const Json& report, const Path& file);

}  // namespace treadle::cli
