treadle_test(vulkan_test treadle_drivers)
target_include_directories(vulkan_test SYSTEM PRIVATE ${VULKAN_INCLUDE_DIR})
