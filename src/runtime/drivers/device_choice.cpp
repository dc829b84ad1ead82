#include "runtime/drivers/device_choice.h"

#include "support/error.h"

namespace treadle::runtime {
namespace {

bool is_better(const DeviceInfo& a, const DeviceInfo& b) {
  return a.kind != b.kind ? a.kind < b.kind : a.free_bytes > b.free_bytes;
}

}  // namespace

DeviceInfo choose_device(std::string_view name, std::span<const DriverReport> reports) {
  const std::string_view driver = name.substr(0, name.find(':'));
  const DeviceInfo* best = nullptr;
  std::vector<std::string> choices = {"auto"};
  std::vector<std::string> problems;
  for (const DriverReport& report : reports) {
    if (name == "auto" || driver == report.driver) {
      problems.insert(problems.end(), report.problems.begin(), report.problems.end());
    }
    for (const DeviceInfo& device : report.devices) {
      choices.push_back(cat(device.id(), " (", device.name, ')'));
      const bool matches =
          name == "auto" ? device.kind != DeviceKind::kSoftwareGpu : name == device.driver || name == device.id();
      if (matches && (best == nullptr || is_better(device, *best))) best = &device;
    }
  }
  if (best == nullptr) {
    fail("there is no usable device '", name, '\'', problems.empty() ? "" : ": ", join(problems, "; "),
         ". Choose one of: ", join(choices));
  }
  return *best;
}

}  // namespace treadle::runtime
