#include "codegen/spirv/optimize.h"

#include <spirv-tools/optimizer.hpp>
#include <string>

#include "support/error.h"

namespace treadle::codegen::spirv {

std::vector<uint32_t> optimize(const std::vector<uint32_t>& module) {
  std::string complaints;
  spvtools::Optimizer optimizer(SPV_ENV_VULKAN_1_3);
  optimizer.SetMessageConsumer([&](spv_message_level_t, const char*, const spv_position_t&, const char* message) {
    complaints += cat('\n', message);
  });
  optimizer.RegisterPass(spvtools::CreateSSARewritePass());
  optimizer.RegisterPass(spvtools::CreateAggressiveDCEPass());

  spvtools::OptimizerOptions options;
  options.set_run_validator(true);
  std::vector<uint32_t> optimized;
  if (!optimizer.Run(module.data(), module.size(), &optimized, options)) {
    fail("SPIRV-Tools rejects the module; please report this as a bug in Treadle:", complaints);
  }
  return optimized;
}

}  // namespace treadle::codegen::spirv
