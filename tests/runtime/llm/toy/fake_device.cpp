#include "runtime/llm/toy/fake_device.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "support/error.h"

using Entry = void(void* const*, const int32_t*, int32_t, int32_t, void*);
extern "C" Entry toy_pack, toy_store_prefill, toy_attend_prefill, toy_store_decode, toy_attend_decode, toy_attend_short,
    toy_project, toy_argmax;

namespace treadle::toy {

using namespace runtime;

namespace {

struct FakeBuffer : Buffer {
  FakeBuffer(uint64_t size, bool on_host, bool visible, uint64_t& held)
      : bytes(size), on_host(on_host), visible(visible), held(held) {
    held += size;
  }
  ~FakeBuffer() override { held -= bytes.size(); }
  uint64_t size() const override { return bytes.size(); }
  std::span<std::byte> mapped() override { return visible ? std::span(bytes) : std::span<std::byte>(); }

  std::vector<std::byte> bytes;
  bool on_host;
  bool visible;
  uint64_t& held;
};

FakeBuffer& fake(BufferRef ref) { return static_cast<FakeBuffer&>(*ref.buffer); }

std::span<std::byte> range(BufferRef ref, uint64_t bytes) {
  if (ref.offset + bytes > ref.buffer->size()) fail("fake device: access past the end of a buffer");
  return std::span(fake(ref).bytes).subspan(ref.offset, bytes);
}

struct FakeKernel : Kernel {
  KernelInfo info;
  Entry* entry = nullptr;
};

struct FakeModule : Module {
  std::unique_ptr<Kernel> kernel(const KernelInfo& info) override {
    const std::map<std::string, Entry*> entries = {{"toy_pack", toy_pack},
                                                   {"toy_store_prefill", toy_store_prefill},
                                                   {"toy_attend_prefill", toy_attend_prefill},
                                                   {"toy_store_decode", toy_store_decode},
                                                   {"toy_attend_decode", toy_attend_decode},
                                                   {"toy_attend_short", toy_attend_short},
                                                   {"toy_project", toy_project},
                                                   {"toy_argmax", toy_argmax}};
    if (!entries.contains(info.entry)) fail("fake device: no kernel ", info.entry);
    auto kernel = std::make_unique<FakeKernel>();
    kernel->info = info;
    kernel->entry = entries.at(info.entry);
    return kernel;
  }
};

class FakeList : public CommandList {
 public:
  explicit FakeList(FakeDevice& device) : device_(device) { ++device_.live_lists; }
  ~FakeList() override { --device_.live_lists; }

  void launch(Kernel& kernel, std::span<const BufferRef> buffers, std::span<const int32_t> scalars,
              int64_t groups) override {
    const auto& toy = static_cast<FakeKernel&>(kernel);
    if (std::ssize(buffers) != toy.info.buffer_count || std::ssize(scalars) != toy.info.scalar_count) {
      fail("fake device: wrong arguments for ", toy.info.entry);
    }
    if (toy.entry == toy_pack) range(buffers[0], groups + 16);
    std::vector<void*> addresses;
    for (const BufferRef buffer : buffers) {
      if (fake(buffer).on_host && device_.info().kind != DeviceKind::kCpu)
        fail("fake device: a kernel uses host memory");
      addresses.push_back(range(buffer, 0).data());
    }
    commands_.emplace_back([this, &toy, addresses, groups, values = std::vector(scalars.begin(), scalars.end())] {
      if (device_.on_launch) device_.on_launch(toy.info.entry, groups);
      toy.entry(addresses.data(), values.data(), 0, static_cast<int32_t>(groups), nullptr);
    });
    clock_ += static_cast<double>(groups);
  }

  void copy(BufferRef from, BufferRef to, uint64_t bytes) override {
    commands_.emplace_back([=, this] {
      std::ranges::copy(range(from, bytes), range(to, bytes).begin());
      if (fake(to).on_host) device_.downloaded_bytes += bytes;
    });
  }

  void timestamp() override { times_.push_back(clock_); }
  std::vector<double> timestamps() override { return times_; }

  void run() override {
    if (device_.lost) fail("the device was lost");
    ++device_.runs;
    for (const auto& command : commands_) command();
  }

 private:
  FakeDevice& device_;
  std::vector<std::function<void()>> commands_;
  std::vector<double> times_;
  double clock_ = 0;
};

}  // namespace

FakeDevice::FakeDevice(DeviceKind kind)
    : settings{.driver = kind == DeviceKind::kCpu ? "cpu" : "vulkan",
               .name = "Fake",
               .kind = kind,
               .free_bytes = 1 << 20,
               .max_buffer_bytes = 1 << 20} {}

std::unique_ptr<Buffer> FakeDevice::allocate(uint64_t bytes, Memory memory) {
  const bool on_host = memory == Memory::kHost;
  if (!on_host && (bytes > settings.max_buffer_bytes || device_bytes + bytes > settings.free_bytes)) {
    fail("fake device: out of memory");
  }
  return std::make_unique<FakeBuffer>(bytes, on_host, on_host || settings.kind == DeviceKind::kCpu,
                                      on_host ? host_bytes : device_bytes);
}

std::unique_ptr<Module> FakeDevice::load(std::string_view /*code*/) { return std::make_unique<FakeModule>(); }

std::unique_ptr<CommandList> FakeDevice::record() {
  ++recorded_lists;
  return std::make_unique<FakeList>(*this);
}

void FakeDevice::write(BufferRef to, std::span<const std::byte> bytes) {
  if (lost) fail("the device was lost");
  ++writes;
  std::ranges::copy(bytes, range(to, bytes.size()).begin());
}

void FakeDevice::read(BufferRef from, std::span<std::byte> bytes) {
  std::ranges::copy(range(from, bytes.size()), bytes.begin());
}

}  // namespace treadle::toy
