// A package on disk or in memory, and which of its targets and which device go together.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/drivers/driver.h"
#include "runtime/manifest.h"
#include "runtime/text/tokenizer.h"

namespace treadle::runtime {

struct LinkedCode;

// By their paths in the package. The bytes are borrowed, and no model needs them once it has loaded.
using PackageFiles = std::map<std::string, std::string_view, std::less<>>;

struct Package {
  Path folder;
  Manifest manifest;
  std::optional<PackageFiles> files;   // if it is in memory; `folder` is then only its name in errors
  const LinkedCode* linked = nullptr;  // if set, the CPU runs this in place of the package's own code
};

Package open_package(const Path& folder);
Package open_package_in_memory(PackageFiles files);

// Of a package in memory. Throws if it has no such file.
std::string_view file_in_memory(const Package& package, std::string_view name);
Library load_library(const Package& package, const Manifest::Target& target);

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
