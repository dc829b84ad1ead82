#include "runtime/drivers/device_choice.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "support/error.h"

namespace treadle::runtime {
namespace {

bool is_better(const DeviceInfo& a, const DeviceInfo& b) {
  static constexpr std::array<std::string_view, 3> kPreferred = {"rocm", "cuda", "vulkan"};
  return std::tuple(a.kind, std::ranges::find(kPreferred, a.driver), b.free_bytes) <
         std::tuple(b.kind, std::ranges::find(kPreferred, b.driver), a.free_bytes);
}

}  // namespace

std::vector<DeviceInfo> rank_devices(std::span<const DriverReport> reports) {
  std::vector<DeviceInfo> devices;
  for (const DriverReport& report : reports) {
    devices.insert(devices.end(), report.devices.begin(), report.devices.end());
  }
  std::ranges::stable_sort(devices, is_better);
  return devices;
}

DeviceInfo choose_device(std::string_view name, std::span<const DriverReport> reports) {
  for (const DeviceInfo& device : rank_devices(reports)) {
    if (name == "auto" ? device.kind != DeviceKind::kSoftwareGpu : name == device.driver || name == device.id()) {
      return device;
    }
  }
  std::vector<std::string> choices = {"auto"};
  std::vector<std::string> problems;
  for (const DriverReport& report : reports) {
    if (name == "auto" || name.substr(0, name.find(':')) == report.driver) {
      problems.insert(problems.end(), report.problems.begin(), report.problems.end());
    }
    for (const DeviceInfo& device : report.devices) choices.push_back(cat(device.id(), " (", device.name, ')'));
  }
  fail("there is no usable device '", name, '\'', problems.empty() ? "" : ": ", join(problems, "; "),
       ". Choose one of: ", join(choices));
}

}  // namespace treadle::runtime
