#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/console.h"
#include "runtime/drivers/driver.h"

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

}  // namespace

void run_devices(const Arguments& arguments) {
  Json devices = Json::array();
  Json problems = Json::array();
  Table rows = {{"device", "name", "kind", "free memory", "features"}};
  std::string problem_lines;
  for (const runtime::DriverReport& report : runtime::list_devices()) {
    for (const runtime::DeviceInfo& device : report.devices) {
      rows.push_back({device.id(), device.name, kind_name(device.kind), format_bytes(device.free_bytes),
                      join(device.features, " ")});
      devices.push_back({{"device", device.id()},
                         {"name", device.name},
                         {"kind", kind_name(device.kind)},
                         {"compute_units", device.compute_units},
                         {"free_bytes", device.free_bytes},
                         {"features", device.features}});
    }
    for (const std::string& problem : report.problems) {
      problem_lines += cat(report.driver, ": ", problem, '\n');
      problems.push_back({{"driver", report.driver}, {"problem", problem}});
    }
  }
  if (arguments.json) return print_json({{"devices", devices}, {"problems", problems}});
  print(cat(format_table(rows, "lllrl"), problem_lines.empty() ? "" : "\n", problem_lines));
}

}  // namespace treadle::cli
