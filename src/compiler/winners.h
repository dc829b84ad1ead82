// Which tuned schedules a compilation uses. Records that cannot be read count as none.
#pragma once

#include "compiler/scheduled_model.h"
#include "runtime/drivers/driver.h"
#include "tune/records/record.h"

namespace treadle::compiler {

Path database_file();

// With no device, its name and driver are empty.
records::Scope scope_of(const target::Target& target, const runtime::DeviceInfo* device);

// The user's own for exactly this scope, and for other kernels those shipped for the target and the device's name.
// A scope with no device takes the user's for the device on which they last tuned that target.
Winners winners_for(records::Scope scope);

// By TREADLE_TUNING.
bool ignores_records();
// Changes whenever the winners for any target on the device do. It opens no device and makes no file.
std::string state_of_winners(const runtime::DeviceInfo& device);

// A device here, of that driver, for which the user has winners.
std::optional<runtime::DeviceInfo> tuned_device(const std::string& driver);

}  // namespace treadle::compiler
