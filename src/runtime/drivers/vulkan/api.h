// The part of Vulkan that the driver uses: entry points found at run time, results as errors, owned handles.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <memory>
#include <string_view>
#include <type_traits>

// clang-format off
#define TREADLE_VULKAN_INSTANCE_FUNCTIONS(X) \
  X(vkCreateDevice) X(vkDestroyInstance) X(vkEnumerateDeviceExtensionProperties) X(vkEnumeratePhysicalDevices) \
  X(vkGetDeviceProcAddr) X(vkGetPhysicalDeviceFeatures2) X(vkGetPhysicalDeviceMemoryProperties2) \
  X(vkGetPhysicalDeviceProperties) X(vkGetPhysicalDeviceProperties2) X(vkGetPhysicalDeviceQueueFamilyProperties)

#define TREADLE_VULKAN_DEVICE_FUNCTIONS(X) \
  X(vkAllocateCommandBuffers) X(vkAllocateMemory) X(vkBeginCommandBuffer) X(vkBindBufferMemory) X(vkCmdBindPipeline) \
  X(vkCmdCopyBuffer) X(vkCmdDispatch) X(vkCmdFillBuffer) X(vkCmdPipelineBarrier2) X(vkCmdPushConstants) \
  X(vkCmdResetQueryPool) X(vkCmdWriteTimestamp2) X(vkCreateBuffer) X(vkCreateCommandPool) X(vkCreateComputePipelines) \
  X(vkCreateFence) X(vkCreatePipelineLayout) X(vkCreateQueryPool) X(vkCreateShaderModule) X(vkDestroyBuffer) \
  X(vkDestroyCommandPool) X(vkDestroyDevice) X(vkDestroyFence) X(vkDestroyPipeline) X(vkDestroyPipelineLayout) \
  X(vkDestroyQueryPool) X(vkDestroyShaderModule) X(vkEndCommandBuffer) X(vkFreeCommandBuffers) X(vkFreeMemory) \
  X(vkGetBufferDeviceAddress) X(vkGetBufferMemoryRequirements) X(vkGetDeviceQueue) X(vkGetFenceStatus) \
  X(vkGetQueryPoolResults) X(vkMapMemory) X(vkQueueSubmit) X(vkQueueWaitIdle) X(vkResetFences) X(vkWaitForFences)
// clang-format on

namespace treadle::runtime::vulkan {

#define TREADLE_VULKAN_MEMBER(name) PFN_##name name = nullptr;
struct InstanceApi {
  TREADLE_VULKAN_INSTANCE_FUNCTIONS(TREADLE_VULKAN_MEMBER)
  TREADLE_VULKAN_MEMBER(vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)  // null if no driver has it
};
struct DeviceApi {
  TREADLE_VULKAN_DEVICE_FUNCTIONS(TREADLE_VULKAN_MEMBER)
};
#undef TREADLE_VULKAN_MEMBER

// Throws unless `result` is a success. `action` completes "Vulkan could not ...".
void check(VkResult result, std::string_view action);

// Throws if there is no loader, or it finds no driver.
class Instance {
 public:
  Instance();
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance();

  VkInstance handle() const { return handle_; }
  const InstanceApi& api() const { return api_; }
  DeviceApi api_of(VkDevice device) const;

 private:
  VkInstance handle_ = VK_NULL_HANDLE;
  InstanceApi api_;
};

template <typename Handle>
struct Destroy {
  VkDevice device = VK_NULL_HANDLE;
  void (*function)(VkDevice, Handle, const VkAllocationCallbacks*) = nullptr;
  void operator()(Handle handle) const { function(device, handle, nullptr); }
};

// An object of a device, destroyed with its owner.
template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<Handle>>;

// Puts `extension` into the pNext chain of `head`.
template <typename Head, typename Extension>
void chain(Head& head, Extension& extension) {
  extension.pNext = const_cast<void*>(head.pNext);
  head.pNext = &extension;
}

}  // namespace treadle::runtime::vulkan
