#include "target/target.h"

#include <algorithm>
#include <array>

#include "support/error.h"

namespace treadle::target {
namespace {

using Features = std::set<std::string>;

struct CpuLevel {
  const char* name;
  Features features;
  int vector_lanes;
  int vector_registers;
};

// Fastest first.
std::vector<CpuLevel> cpu_levels() {
  const auto with = [](Features features, const Features& more) {
    features.insert(more.begin(), more.end());
    return features;
  };
  const Features v3 = {"x86-64", "avx2", "fma", "f16c"};
  const Features v4 = with(v3, {"avx512f", "avx512bw", "avx512dq", "avx512vl"});
  return {{"cpu:x86-64-v4-vnni", with(v4, {"avx512vnni"}), 16, 32},
          {"cpu:x86-64-v4", v4, 16, 32},
          {"cpu:x86-64-v3-vnni", with(v3, {"avxvnni"}), 8, 16},
          {"cpu:x86-64-v3", v3, 8, 16},
          {"cpu:x86-64", {"x86-64"}, 4, 16}};
}

Target cpu_target(const CpuLevel& level) {
  // The thread count is known only when the model runs, so tasks are cut for a typical machine.
  return {.name = level.name,
          .backend = Backend::kCpu,
          .features = level.features,
          .compute_units = 16,
          .vector_lanes = level.vector_lanes,
          .vector_registers = level.vector_registers};
}

// For a driver that does not tell.
constexpr int kTypicalGpuUnits = 48;

std::vector<Target> portable_vulkan() {
  return {{.name = "vulkan:subgroup-32",
           .backend = Backend::kVulkan,
           .features = {"subgroup-32", "int8-dot", "storage8", "storage16"},
           .compute_units = kTypicalGpuUnits,
           .subgroup_size = 32,
           .max_threads = 1024,
           .max_shared_bytes = 32768},
          // Only what Vulkan 1.3 promises.
          {.name = "vulkan:baseline",
           .backend = Backend::kVulkan,
           .compute_units = kTypicalGpuUnits,
           .max_threads = 128,
           .max_shared_bytes = 16384}};
}

Target vulkan_target(const runtime::DeviceInfo& device) {
  Target target{.name = "vulkan",
                .backend = Backend::kVulkan,
                .compute_units = device.compute_units > 0 ? device.compute_units : kTypicalGpuUnits,
                .max_threads = device.max_threads,
                .max_shared_bytes = device.max_shared_bytes};
  if (device.kind == runtime::DeviceKind::kSoftwareGpu) {
    target.compute_units = 4;
    target.max_threads = std::min(target.max_threads, 128);
  }
  for (const std::string& feature : device.features) {
    if (!feature.starts_with("subgroup-")) target.features.insert(feature);
  }
  for (const int size : {32, 64, 16, 8}) {
    if (!device.features.contains(cat("subgroup-", size))) continue;
    target.subgroup_size = size;
    target.features.insert(cat("subgroup-", size));
    break;
  }
  return target;
}

}  // namespace

std::string Target::driver() const {
  constexpr std::array kDrivers = {"cpu", "vulkan", "rocm", "cuda"};
  return kDrivers[static_cast<size_t>(backend)];
}

Target target_for(const runtime::DeviceInfo& device) {
  if (device.driver == "vulkan") return vulkan_target(device);
  for (const CpuLevel& level : cpu_levels()) {
    if (std::ranges::includes(device.features, level.features)) return cpu_target(level);
  }
  fail("the compiler has no target for ", device.name, "; on a CPU it supports x86-64");
}

std::vector<Target> targets_named(const std::string& name) {
  std::vector<Target> known = portable_vulkan();
  for (const CpuLevel& level : cpu_levels()) known.push_back(cpu_target(level));
  // A bare driver name stands for all its targets, so that the package runs on any such device.
  std::vector<Target> chosen;
  std::vector<std::string> names = {"cpu", "vulkan"};
  for (const Target& target : known) {
    if (target.name == lowercase(name) || target.driver() == lowercase(name)) chosen.push_back(target);
    names.push_back(target.name);
  }
  if (chosen.empty()) fail("unknown target '", name, "'; the targets are ", join(names));
  return chosen;
}

}  // namespace treadle::target
