// Has the first Vulkan device compile each kernel of a package, and prints what its compiler says of the result.
// Nothing is allocated or run, so RADV needs no GPU for this.
//
// Each line is a kernel, a tab, a name, a tab and a value. The lines of the machine code have the name "Assembly".
#include <iostream>
#include <sstream>
#include <utility>

#include "runtime/drivers/vulkan/module.h"
#include "runtime/package.h"
#include "support/error.h"

namespace treadle::runtime::vulkan {
namespace {

InstanceApi real_instance;
DeviceApi real_device;

VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo* given,
                       const VkAllocationCallbacks* callbacks, VkDevice* device) {
  VkDeviceCreateInfo info = *given;
  std::vector<const char*> names(info.ppEnabledExtensionNames,
                                 info.ppEnabledExtensionNames + info.enabledExtensionCount);
  names.push_back(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);
  info.enabledExtensionCount = names.size();
  info.ppEnabledExtensionNames = names.data();
  VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR feature{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR,
      .pipelineExecutableInfo = VK_TRUE};
  chain(info, feature);
  return real_instance.vkCreateDevice(physical, &info, callbacks, device);
}

VkResult create_pipeline(VkDevice device, VkPipelineCache cache, uint32_t, const VkComputePipelineCreateInfo* given,
                         const VkAllocationCallbacks* callbacks, VkPipeline* pipeline) {
  VkComputePipelineCreateInfo info = *given;
  info.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
  info.flags |= VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR;
  return real_device.vkCreateComputePipelines(device, cache, 1, &info, callbacks, pipeline);
}

// Without a GPU, RADV has no fences.
VkResult create_no_fence(VkDevice, const VkFenceCreateInfo*, const VkAllocationCallbacks*, VkFence*) {
  return VK_SUCCESS;
}

PFN_vkVoidFunction find_function(VkDevice device, const char* name) {
  if (std::string_view(name) == "vkCreateFence") return reinterpret_cast<PFN_vkVoidFunction>(create_no_fence);
  return real_instance.vkGetDeviceProcAddr(device, name);
}

template <typename Item>
class Query {
 public:
  Query(VkDevice device, VkPipeline pipeline, const char* name, VkStructureType type)
      : device_(device),
        pipeline_(pipeline),
        function_(reinterpret_cast<Function>(real_instance.vkGetDeviceProcAddr(device, name))) {
    uint32_t count = 0;
    ask(count, nullptr);
    items.resize(count, {type});
    fill();
  }

  void fill() {
    auto count = static_cast<uint32_t>(items.size());
    ask(count, items.data());
  }

  std::vector<Item> items;

 private:
  using Function = VkResult (*)(VkDevice, const VkPipelineExecutableInfoKHR*, uint32_t*, Item*);

  void ask(uint32_t& count, Item* into) const {
    const VkPipelineExecutableInfoKHR info{.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                           .pipeline = pipeline_};
    check(function_(device_, &info, &count, into), "describe a pipeline");
  }

  VkDevice device_;
  VkPipeline pipeline_;
  Function function_;
};

void describe(VkDevice device, VkPipeline pipeline, const std::string& label) {
  const Query<VkPipelineExecutableStatisticKHR> statistics(device, pipeline, "vkGetPipelineExecutableStatisticsKHR",
                                                           VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR);
  for (const auto& statistic : statistics.items) {
    if (statistic.format != VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR) continue;
    std::cout << cat(label, '\t', statistic.name, '\t', statistic.value.u64, '\n');
  }
  Query<VkPipelineExecutableInternalRepresentationKHR> forms(
      device, pipeline, "vkGetPipelineExecutableInternalRepresentationsKHR",
      VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR);
  for (auto& form : forms.items) {
    if (std::string_view(form.name) != "Assembly") continue;
    std::string text(form.dataSize, '\0');
    form.pData = text.data();
    forms.fill();
    form.pData = nullptr;
    std::istringstream lines(text.substr(0, text.find('\0')));
    for (std::string line; std::getline(lines, line);) std::cout << cat(label, "\tAssembly\t", line, '\n');
  }
}

void describe_package(const Path& folder) {
  auto instance = std::make_unique<Instance>();
  real_instance = instance->api();
  auto& api = const_cast<InstanceApi&>(instance->api());
  api.vkCreateDevice = create_device;
  api.vkGetDeviceProcAddr = find_function;
  // Without a GPU, RADV crashes when asked for its memory budget.
  api.vkGetPhysicalDeviceMemoryProperties2 = [](VkPhysicalDevice, VkPhysicalDeviceMemoryProperties2*) {};
  std::vector<std::string> problems;
  std::vector<PhysicalDevice> devices = find_devices(*instance, problems);
  if (devices.empty()) fail(join(problems));
  if (!devices[0].has(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME)) {
    fail(devices[0].info.name, " does not describe its pipelines");
  }
  const Library library = read_library(folder / choose_target(open_package(folder), devices[0].info).file);

  Context context(std::move(instance), std::move(devices[0]));
  real_device = context.api();
  const_cast<DeviceApi&>(context.api()).vkCreateComputePipelines = create_pipeline;

  for (size_t i = 0; i < library.kernels.size(); ++i) {
    const LibraryKernel& plan = library.kernels[i];
    VulkanModule module(context, library.modules[plan.module]);
    const std::unique_ptr<Kernel> kernel = module.kernel(plan.info);
    std::set<std::string> users;
    for (const Function& function : library.functions) {
      for (const Launch& launch : function.launches) {
        if (std::cmp_equal(launch.kernel, i)) users.insert(function.name);
      }
    }
    std::cout << cat(plan.info.entry, "\tFunctions\t", join(users, " "), '\n');
    describe(context.device(), dynamic_cast<const VulkanKernel&>(*kernel).pipeline.get(), plan.info.entry);
  }
}

}  // namespace
}  // namespace treadle::runtime::vulkan

int main(int argc, char** argv) {
  try {
    if (argc != 2) treadle::fail("usage: shader_statistics PACKAGE");
    treadle::runtime::vulkan::describe_package(argv[1]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
