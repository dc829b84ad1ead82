// A package on disk, and which of its targets and which device go together.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/drivers/driver.h"
#include "runtime/manifest.h"
#include "runtime/text/tokenizer.h"

namespace treadle::runtime {

struct Package {
  Path folder;
  Manifest manifest;
};

Package open_package(const Path& folder);

// Empty if the package has none.
std::optional<Tokenizer> load_tokenizer(const Package& package);

// A feature that only devices of this name and driver version have.
std::string identity_feature(const DeviceInfo& device);
bool can_run(const DeviceInfo& device, const TargetNeeds& needs);

// What to give --target for a package that this device runs: "vulkan", "rocm:gfx1103".
std::string target_name_for(const DeviceInfo& device);

// The first target that the device can run. If there is none, the error says how to compile one.
const Manifest::Target& choose_target(const Package& package, const DeviceInfo& device);

// The best of the devices that can run the package, in the order of rank_devices.
// A software GPU is chosen only if nothing else can.
DeviceInfo choose_device(const Package& package, std::span<const DriverReport> drivers);

// As open_device, but "auto" is choose_device.
std::unique_ptr<Device> open_device_for(const Package& package, std::string_view name,
                                        const DeviceOptions& options = {});

}  // namespace treadle::runtime
