#include "runtime/drivers/vulkan/vulkan_driver.h"

#include <algorithm>
#include <utility>

#include "runtime/drivers/vulkan/allocator.h"
#include "runtime/drivers/vulkan/command_list.h"
#include "runtime/drivers/vulkan/context.h"
#include "runtime/drivers/vulkan/module.h"
#include "support/error.h"

namespace treadle::runtime {
namespace vulkan {
namespace {

constexpr size_t kStagingBytes = size_t{8} << 20U;

class VulkanDevice final : public Device {
 public:
  VulkanDevice(std::unique_ptr<Instance> instance, PhysicalDevice physical)
      : context_(std::move(instance), std::move(physical)), allocator_(context_) {}

  const DeviceInfo& info() const override { return context_.physical().info; }

  std::unique_ptr<Buffer> allocate(uint64_t bytes, Memory memory) override {
    std::unique_ptr<Buffer> buffer = allocator_.allocate(bytes, memory);
    if (memory == Memory::kHost) {
      std::ranges::fill(buffer->mapped(), std::byte{0});
    } else {
      VulkanCommandList commands(context_);
      commands.clear(*buffer);
      commands.run();
    }
    return buffer;
  }

  std::unique_ptr<Module> load(std::string_view code) override {
    return std::make_unique<VulkanModule>(context_, code);
  }
  std::unique_ptr<CommandList> record() override { return std::make_unique<VulkanCommandList>(context_); }

  void write(BufferRef to, std::span<const std::byte> bytes) override {
    if (std::byte* mapped = range_of(to, bytes.size()).mapped) {
      std::ranges::copy(bytes, mapped);
      return;
    }
    for (size_t done = 0; done < bytes.size(); done += kStagingBytes) {
      const auto part = bytes.subspan(done, std::min(kStagingBytes, bytes.size() - done));
      std::ranges::copy(part, staging().mapped().data());
      copy_now({&staging()}, {to.buffer, to.offset + done}, part.size());
    }
  }

  void read(BufferRef from, std::span<std::byte> bytes) override {
    if (const std::byte* mapped = range_of(from, bytes.size()).mapped) {
      std::copy_n(mapped, bytes.size(), bytes.data());
      return;
    }
    for (size_t done = 0; done < bytes.size(); done += kStagingBytes) {
      const auto part = bytes.subspan(done, std::min(kStagingBytes, bytes.size() - done));
      copy_now({from.buffer, from.offset + done}, {&staging()}, part.size());
      std::copy_n(staging().mapped().data(), part.size(), part.data());
    }
  }

 private:
  Buffer& staging() {
    if (!staging_) staging_ = allocator_.allocate(kStagingBytes, Memory::kHost);
    return *staging_;
  }

  void copy_now(BufferRef from, BufferRef to, uint64_t bytes) {
    VulkanCommandList commands(context_);
    commands.copy(from, to, bytes);
    commands.run();
  }

  Context context_;
  Allocator allocator_;
  std::unique_ptr<Buffer> staging_;
};

}  // namespace
}  // namespace vulkan

DriverReport list_vulkan_devices() {
  DriverReport report{.driver = "vulkan"};
  try {
    const vulkan::Instance instance;
    for (const vulkan::PhysicalDevice& device : vulkan::find_devices(instance, report.problems)) {
      report.devices.push_back(device.info);
    }
  } catch (const Error& error) {
    report.problems.emplace_back(error.what());
  }
  return report;
}

std::unique_ptr<Device> open_vulkan_device(int index) {
  auto instance = std::make_unique<vulkan::Instance>();
  std::vector<std::string> problems;
  std::vector<vulkan::PhysicalDevice> devices = vulkan::find_devices(*instance, problems);
  if (index < 0 || index >= std::ssize(devices)) {
    problems.emplace_back("`treadle devices` lists those that there are");
    fail("there is no device vulkan:", index, "; ", join(problems, "; "));
  }
  return std::make_unique<vulkan::VulkanDevice>(std::move(instance), std::move(devices[index]));
}

}  // namespace treadle::runtime
