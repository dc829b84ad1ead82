# Only Vulkan's headers are needed: its loader, HIP and CUDA are opened at run time.
find_path(VULKAN_INCLUDE_DIR vulkan/vulkan_core.h REQUIRED)

treadle_library(treadle_drivers FOLDERS cpu module_api vulkan USES treadle_support)
target_include_directories(treadle_drivers SYSTEM PRIVATE ${VULKAN_INCLUDE_DIR})
