#include "runtime/drivers/module_api/describe_gpu.h"

#include <algorithm>
#include <array>

#include "support/error.h"

namespace treadle::runtime::module_api {
namespace {

// Older releases of ROCm call every GPU discrete.
bool is_amd_apu(std::string_view processor) {
  constexpr std::array<std::string_view, 9> kApus = {"gfx902",  "gfx909",  "gfx90c",  "gfx1013", "gfx1033",
                                                     "gfx1035", "gfx1036", "gfx1037", "gfx1103"};
  return processor.starts_with("gfx115") || std::ranges::count(kApus, processor) != 0;
}

void add_amd_facts(const std::string& processor, DeviceInfo& info) {
  info.features = {processor};
  if (info.name.empty()) info.name = cat("AMD ", processor);
  if (is_amd_apu(processor)) info.kind = DeviceKind::kIntegratedGpu;
  // On RDNA, HIP counts work-group processors, each of which is two compute units.
  if (processor.starts_with("gfx1")) info.compute_units *= 2;
}

void add_nvidia_facts(const Api& api, int capability, DeviceInfo& info) {
  constexpr std::array kVersions = {80, 86, 87, 89, 90, 100, 103, 110, 120, 121};
  if (capability < kVersions.front()) {
    fail(info.name, " is sm_", capability, ", and sm_", kVersions.front(), " or later is needed; use --device vulkan");
  }
  // The driver compiles PTX of any earlier version.
  for (const int version : kVersions) {
    if (version <= capability) info.features.insert(cat("sm_", version));
  }
  if (capability == 90 && api.cuda_launch_with != nullptr) info.features.insert("sm_90a");
}

}  // namespace

DeviceInfo describe_gpu(const Api& api, int device) {
  std::array<char, 257> name{};
  api.check(api.device_name(name.data(), name.size() - 1, device), "name a GPU");
  DeviceInfo info{.driver = driver_name(api.is_hip() ? Vendor::kAmd : Vendor::kNvidia),
                  .name = name.data(),
                  .driver_version = api.release(),
                  .kind = api.attribute(kIntegrated, device) ? DeviceKind::kIntegratedGpu : DeviceKind::kDiscreteGpu,
                  .compute_units = api.attribute(kMultiprocessorCount, device),
                  .max_threads = api.attribute(kMaxThreadsPerBlock, device),
                  .max_shared_bytes = api.attribute(kMaxSharedMemoryPerBlock, device)};
  if (api.is_hip()) {
    add_amd_facts(api.processor(device), info);
  } else {
    add_nvidia_facts(
        api, 10 * api.attribute(kComputeCapabilityMajor, device) + api.attribute(kComputeCapabilityMinor, device),
        info);
  }
  return info;
}

}  // namespace treadle::runtime::module_api
