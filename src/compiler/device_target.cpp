#include "compiler/device_target.h"

namespace treadle::compiler {

target::Target device_target(const runtime::DeviceInfo& device) {
  target::Target target = target::target_for(device);
  // A software GPU gains nothing from matrices, and takes minutes to compile them.
  if (device.kind == runtime::DeviceKind::kSoftwareGpu) {
    std::erase_if(target.features, [](const std::string& feature) { return feature.starts_with("matrix-"); });
  }
  return target;
}

}  // namespace treadle::compiler
