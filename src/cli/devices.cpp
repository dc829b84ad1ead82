#include "cli/devices.h"

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/device_report.h"
#include "runtime/drivers/device_choice.h"
#include "runtime/drivers/module_api/module_driver.h"
#include "target/target.h"

namespace treadle::cli {
namespace {

std::string kind_name(runtime::DeviceKind kind) {
  switch (kind) {
    case runtime::DeviceKind::kDiscreteGpu: return "discrete GPU";
    case runtime::DeviceKind::kIntegratedGpu: return "integrated GPU";
    case runtime::DeviceKind::kSoftwareGpu: return "software GPU";
    case runtime::DeviceKind::kCpu: break;
  }
  return "CPU";
}

Json runtime_of(const runtime::DeviceInfo& device) {
  if (device.driver == "rocm") return runtime::module_driver_version(runtime::Vendor::kAmd);
  if (device.driver == "cuda") return runtime::module_driver_version(runtime::Vendor::kNvidia);
  return nullptr;
}

}  // namespace

runtime::DeviceInfo best_device_with_target() {
  const std::vector<runtime::DriverReport> reports = runtime::list_devices();
  for (const runtime::DeviceInfo& device : runtime::rank_devices(reports)) {
    if (device.kind == runtime::DeviceKind::kSoftwareGpu) break;
    try {
      target::target_for(device);
      return device;
    } catch (const Error&) {
      note(cat("Not using ", device.id(), " (", device.name, "): the compiler has no target for it"));
    }
  }
  return runtime::choose_device("auto", reports);
}

Json describe_devices(std::span<const runtime::DriverReport> reports) {
  Json devices = Json::array();
  Json problems = Json::array();
  for (const runtime::DriverReport& report : reports) {
    for (const runtime::DeviceInfo& device : report.devices) {
      Json target;
      try {
        target = target::target_for(device).name;
      } catch (const Error& error) {
        problems.push_back({{"driver", device.driver}, {"problem", error.what()}});
      }
      devices.push_back({{"device", device.id()},
                         {"name", device.name},
                         {"kind", kind_name(device.kind)},
                         {"runtime", runtime_of(device)},
                         {"target", target},
                         {"compute_units", device.compute_units},
                         {"free_bytes", device.free_bytes},
                         {"features", device.features}});
    }
    for (const std::string& problem : report.problems) {
      problems.push_back({{"driver", report.driver}, {"problem", problem}});
    }
  }
  return {{"devices", devices}, {"problems", problems}};
}

std::string format_problems(const Json& description) {
  std::string lines;
  for (const Json& problem : description.at("problems")) {
    lines += cat(problem.at("driver").get<std::string>(), ": ", problem.at("problem").get<std::string>(), '\n');
  }
  return lines.empty() ? "" : '\n' + lines;
}

void run_devices(const Arguments& arguments) {
  if (arguments.devices.check) return check_devices(arguments);
  const std::vector<runtime::DriverReport> reports = runtime::list_devices();
  const Json description = describe_devices(reports);
  if (arguments.json) return print_json(description);
  Table rows = {{"device", "name", "kind", "free memory", "features"}};
  for (const runtime::DriverReport& report : reports) {
    for (const runtime::DeviceInfo& device : report.devices) {
      rows.push_back({device.id(), device.name, kind_name(device.kind), format_bytes(device.free_bytes),
                      join(device.features, " ")});
    }
  }
  print(format_table(rows, "lllrl") + format_problems(description));
}

}  // namespace treadle::cli
