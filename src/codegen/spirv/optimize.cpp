#include "codegen/spirv/optimize.h"

#include <cstring>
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

std::string disassemble(const std::string& module) {
  std::vector<uint32_t> words(module.size() / sizeof(uint32_t));
  std::memcpy(words.data(), module.data(), module.size());
  std::string text;
  if (!spvtools::SpirvTools(SPV_ENV_VULKAN_1_3).Disassemble(words, &text)) fail("SPIRV-Tools cannot read the module");
  return text;
}

}  // namespace treadle::codegen::spirv
