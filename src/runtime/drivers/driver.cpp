#include "runtime/drivers/driver.h"

#include <algorithm>
#include <array>

#include "runtime/drivers/cpu/cpu_driver.h"
#include "runtime/drivers/device_choice.h"
#include "runtime/drivers/module_api/module_driver.h"
#include "runtime/drivers/vulkan/vulkan_driver.h"
#include "support/error.h"

namespace treadle::runtime {
namespace {

struct Driver {
  std::string_view name;
  DriverReport (*list)();
  std::unique_ptr<Device> (*open)(int index, const DeviceOptions& options);
};

constexpr std::array<Driver, 4> kDrivers = {{
    {"cpu", list_cpu_devices, [](int, const DeviceOptions& options) { return open_cpu_device(options); }},
    {"vulkan", list_vulkan_devices, [](int index, const DeviceOptions&) { return open_vulkan_device(index); }},
    {"rocm", [] { return list_module_devices(Vendor::kAmd); },
     [](int index, const DeviceOptions&) { return open_module_device(Vendor::kAmd, index); }},
    {"cuda", [] { return list_module_devices(Vendor::kNvidia); },
     [](int index, const DeviceOptions&) { return open_module_device(Vendor::kNvidia, index); }},
}};

}  // namespace

std::string DeviceInfo::id() const { return driver == "cpu" ? driver : cat(driver, ':', index); }

void Device::submit(std::span<const Dispatch> dispatches, std::optional<Stream> /*stream*/) {
  const std::unique_ptr<CommandList> list = record();
  for (const Dispatch& each : dispatches) list->launch(*each.kernel, each.buffers, each.scalars, each.groups);
  list->run();
}

std::vector<DriverReport> list_devices() {
  std::vector<DriverReport> reports;
  for (const Driver& driver : kDrivers) reports.push_back(driver.list());
  return reports;
}

std::unique_ptr<Device> open_listed_device(const DeviceInfo& device, const DeviceOptions& options) {
  const auto* driver = std::ranges::find(kDrivers, device.driver, &Driver::name);
  if (driver == kDrivers.end()) fail("there is no driver '", device.driver, "'; `treadle devices` lists them");
  return driver->open(device.index, options);
}

std::unique_ptr<Device> open_device(std::string_view name, const DeviceOptions& options) {
  if (name == "cpu") return open_cpu_device(options);
  // A driver that has the device asked for is the only one loaded.
  const auto* driver = std::ranges::find(kDrivers, name.substr(0, name.find(':')), &Driver::name);
  if (driver != kDrivers.end()) {
    const DriverReport report = driver->list();
    for (const DeviceInfo& device : rank_devices({&report, 1})) {
      if (name == device.driver || name == device.id()) return open_listed_device(device, options);
    }
  }
  return open_listed_device(choose_device(name, list_devices()), options);
}

}  // namespace treadle::runtime
