// A fixture whose tests fail if Vulkan's validation layer, with its checks of synchronization, has anything to say.
#pragma once

#include <cstdlib>

#include "runtime/drivers/vulkan/vulkan_driver.h"
#include "support/testing.h"

namespace treadle::test {

class ValidatedTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (runtime::list_vulkan_devices().devices.empty()) GTEST_SKIP() << "there is no Vulkan device";
    setenv("VK_LOADER_LAYERS_ENABLE", "VK_LAYER_KHRONOS_validation", 1);
    setenv("VK_KHRONOS_VALIDATION_VALIDATE_SYNC", "true", 1);
    setenv("VK_KHRONOS_VALIDATION_DEBUG_ACTION", "VK_DBG_LAYER_ACTION_LOG_MSG", 1);
    setenv("VK_KHRONOS_VALIDATION_REPORT_FLAGS", "error,warn", 1);
    setenv("VK_KHRONOS_VALIDATION_LOG_FILENAME", log_.c_str(), 1);
  }

  // Each Vulkan instance starts the log anew, so a test opens one device, and closes it before this.
  void TearDown() override {
    unsetenv("VK_LOADER_LAYERS_ENABLE");
    if (!std::filesystem::exists(log_)) GTEST_SKIP() << "the validation layer did not run";
    EXPECT_EQ(read_file(log_), "");
  }

 private:
  ScratchFolder folder_;
  Path log_ = folder_ / "validation.log";
};

}  // namespace treadle::test
