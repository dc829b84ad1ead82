// SPIR-V modules, and the compute pipelines made from them.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "runtime/drivers/driver.h"
#include "runtime/drivers/vulkan/context.h"

namespace treadle::runtime::vulkan {

struct VulkanKernel final : Kernel {
  KernelInfo info;
  Owned<VkPipeline> pipeline;
};

class VulkanModule final : public Module {
 public:
  VulkanModule(const Context& context, std::string_view code);
  std::unique_ptr<Kernel> kernel(const KernelInfo& info) override;

 private:
  const Context& context_;
  std::set<std::string> entries_;
  Owned<VkShaderModule> shader_;
};

}  // namespace treadle::runtime::vulkan
