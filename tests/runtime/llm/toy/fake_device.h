// A device that runs the toy kernels, with limits and faults that a test can set, and counts of what it was asked.
#pragma once

#include <functional>
#include <string>

#include "runtime/drivers/driver.h"

namespace treadle::toy {

class FakeDevice : public runtime::Device {
 public:
  // Any kind but kCpu has the driver "vulkan", and device memory that the host cannot address.
  explicit FakeDevice(runtime::DeviceKind kind = runtime::DeviceKind::kDiscreteGpu);

  const runtime::DeviceInfo& info() const override { return settings; }
  std::unique_ptr<runtime::Buffer> allocate(uint64_t bytes, runtime::Memory memory) override;
  std::unique_ptr<runtime::Module> load(std::string_view code) override;
  // By its timestamps, each group of a launch takes one second.
  std::unique_ptr<runtime::CommandList> record() override;
  void write(runtime::BufferRef to, std::span<const std::byte> bytes) override;
  void read(runtime::BufferRef from, std::span<std::byte> bytes) override;

  runtime::DeviceInfo settings;
  bool lost = false;
  std::function<void(const std::string& entry, int64_t groups)> on_launch;

  uint64_t device_bytes = 0;  // held now
  uint64_t host_bytes = 0;
  uint64_t downloaded_bytes = 0;
  int runs = 0;
  int writes = 0;
  int recorded_lists = 0;
  int live_lists = 0;
};

}  // namespace treadle::toy
