// What the compiler knows about a device. Schedules, lowering and code generation read nothing else about it.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "runtime/drivers/driver.h"

namespace treadle::target {

enum class Backend : uint8_t { kCpu, kVulkan, kAmd, kNvidia };

struct Target {
  std::string name;
  Backend backend = Backend::kCpu;
  std::string architecture;        // "gfx1100" or "sm_90"; empty for the other back ends
  std::set<std::string> features;  // what the code may use; on a CPU and on Vulkan, named as in runtime::DeviceInfo
  int compute_units = 1;

  // A CPU
  int vector_lanes = 1;  // of 32 bits
  int vector_registers = 16;

  // A GPU
  int subgroup_size = 0;  // 0: unknown, so threads talk through shared memory only
  int max_threads = 1;
  int max_shared_bytes = 0;

  // Peaks of a typical device, for models of speed; 0 if unknown.
  double bytes_per_second = 0;
  double vector_operations_per_second = 0;
  double matrix_operations_per_second = 0;

  bool has(const std::string& feature) const { return features.contains(feature); }
  bool is_gpu() const { return backend != Backend::kCpu; }
  std::string driver() const;
  // What a device must have to run the code.
  std::set<std::string> needed_features() const;
  // That a kernel may have, beside its workspace.
  int max_arguments() const;
};

Target target_for(const runtime::DeviceInfo& device);

// What --target `name` stands for, fastest first. Throws, naming the known targets, if it is none.
std::vector<Target> targets_named(const std::string& name);

}  // namespace treadle::target
