#include "runtime/drivers/vulkan/api.h"

#include "support/error.h"
#include "support/platform.h"

namespace treadle::runtime::vulkan {
namespace {

std::string explain(VkResult result) {
  switch (result) {
    case VK_ERROR_DEVICE_LOST:
      return "the device was lost, because it was reset, a kernel faulted, or the work outlasted the system's time "
             "limit; open the device again, and look in the system log for the cause";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      return "the device is out of memory; use a smaller model or context, or close other programs that use it";
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_MEMORY_MAP_FAILED: return "the host is out of memory; close other programs";
    case VK_ERROR_INCOMPATIBLE_DRIVER:
      return "no driver was found; install the GPU's Vulkan driver (mesa-vulkan-drivers, or NVIDIA's)";
    case VK_ERROR_INITIALIZATION_FAILED:
      return "the driver did not start; check that it suits the GPU, and that this user may open /dev/dri or "
             "/dev/nvidia*";
    case VK_ERROR_LAYER_NOT_PRESENT:
      return "a layer that the environment asks for is missing; unset VK_INSTANCE_LAYERS";
    default: return cat("the driver answered VkResult ", static_cast<int>(result), "; try a newer driver");
  }
}

PFN_vkGetInstanceProcAddr open_loader() {
  const platform::SystemLibrary library = platform::open_library(platform::vulkan_loader_name());
  void* entry = library.handle == nullptr ? nullptr : platform::find_symbol(library.handle, "vkGetInstanceProcAddr");
  if (entry == nullptr) {
    fail("no Vulkan loader (", library.handle == nullptr ? library.problem : "it lacks vkGetInstanceProcAddr",
         "); install libvulkan1 and the GPU's Vulkan driver");
  }
  return reinterpret_cast<PFN_vkGetInstanceProcAddr>(entry);
}

template <typename Function>
void require(Function& function, PFN_vkVoidFunction found, const char* name) {
  if (found == nullptr)
    fail("Vulkan lacks ", name, "; update ", platform::vulkan_loader_name(), " and the GPU's driver to Vulkan 1.3");
  function = reinterpret_cast<Function>(found);
}

}  // namespace

void check(VkResult result, std::string_view action) {
  if (result < VK_SUCCESS) fail("Vulkan could not ", action, ": ", explain(result));
}

Instance::Instance() {
  const PFN_vkGetInstanceProcAddr find = open_loader();
  PFN_vkEnumerateInstanceVersion get_version = nullptr;
  PFN_vkCreateInstance create = nullptr;
  require(get_version, find(nullptr, "vkEnumerateInstanceVersion"), "vkEnumerateInstanceVersion");
  require(create, find(nullptr, "vkCreateInstance"), "vkCreateInstance");

  uint32_t version = 0;
  check(get_version(&version), "tell its version");
  if (version < VK_API_VERSION_1_3) {
    fail(platform::vulkan_loader_name(), " offers Vulkan 1.", VK_API_VERSION_MINOR(version),
         ", but 1.3 is needed; update the loader");
  }

  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Treadle", .apiVersion = VK_API_VERSION_1_3};
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  check(create(&info, nullptr, &handle_), "start");
#define TREADLE_VULKAN_LOAD(name) require(api_.name, find(handle_, #name), #name);
  TREADLE_VULKAN_INSTANCE_FUNCTIONS(TREADLE_VULKAN_LOAD)
#undef TREADLE_VULKAN_LOAD
  api_.vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR =
      reinterpret_cast<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
          find(handle_, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
}

Instance::~Instance() { api_.vkDestroyInstance(handle_, nullptr); }

DeviceApi Instance::api_of(VkDevice device) const {
  DeviceApi api;
#define TREADLE_VULKAN_LOAD(name) require(api.name, api_.vkGetDeviceProcAddr(device, #name), #name);
  TREADLE_VULKAN_DEVICE_FUNCTIONS(TREADLE_VULKAN_LOAD)
#undef TREADLE_VULKAN_LOAD
  return api;
}

}  // namespace treadle::runtime::vulkan
