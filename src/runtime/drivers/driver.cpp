#include "runtime/drivers/driver.h"

#include "runtime/drivers/cpu/cpu_driver.h"
#include "runtime/drivers/device_choice.h"
#include "runtime/drivers/vulkan/vulkan_driver.h"
#include "support/text.h"

namespace treadle::runtime {

std::string DeviceInfo::id() const { return driver == "cpu" ? driver : cat(driver, ':', index); }

std::vector<DriverReport> list_devices() { return {list_cpu_devices(), list_vulkan_devices()}; }

std::unique_ptr<Device> open_device(std::string_view name, const DeviceOptions& options) {
  // Asking for the CPU loads no GPU driver.
  if (name == "cpu") return open_cpu_device(options);
  const DeviceInfo chosen = choose_device(name, list_devices());
  return chosen.driver == "cpu" ? open_cpu_device(options) : open_vulkan_device(chosen.index);
}

}  // namespace treadle::runtime
