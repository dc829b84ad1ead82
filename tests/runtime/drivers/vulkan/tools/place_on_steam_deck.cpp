// Loads a package through the real model, executor and allocator, on a device that has a Steam Deck's heaps and no
// memory behind them. Nothing is run. Prints where the bytes went, as JSON.
#include <array>
#include <iostream>

#include "runtime/drivers/vulkan/allocator.h"
#include "runtime/llm/model.h"
#include "support/error.h"

namespace treadle::runtime::vulkan {
namespace {

constexpr uint64_t kGiB = uint64_t{1} << 30U;
constexpr uint32_t kMostAllocations = 4096;

// The heap that the firmware sets aside, and the half of the remaining memory that Linux lets the GPU map.
std::array<uint64_t, 2> heap_sizes;
std::array<uint64_t, 2> heap_use;
uint32_t allocation_count = 0;

// What a handle to a buffer or to memory points to.
struct Object {
  uint64_t bytes = 0;
  uint32_t heap = 0;
  std::vector<std::byte> mapping;
};

template <typename Handle>
Object* object_of(Handle handle) {
  return reinterpret_cast<Object*>(handle);
}

void describe_heaps(VkPhysicalDevice, VkPhysicalDeviceMemoryProperties2* properties) {
  constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  constexpr VkMemoryPropertyFlags kMapped = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  properties->memoryProperties = {
      .memoryTypeCount = 4,
      .memoryTypes = {{kLocal, 0},
                      {kMapped, 1},
                      {kLocal | kMapped, 0},
                      {kMapped | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, 1}},
      .memoryHeapCount = 2,
      .memoryHeaps = {{heap_sizes[0], VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}, {heap_sizes[1], 0}}};
}

void replace_memory(DeviceApi& api) {
  using Callbacks = const VkAllocationCallbacks*;
  api.vkCreateBuffer = [](VkDevice, const VkBufferCreateInfo* info, Callbacks, VkBuffer* buffer) {
    *buffer = reinterpret_cast<VkBuffer>(new Object{info->size});
    return VK_SUCCESS;
  };
  api.vkDestroyBuffer = [](VkDevice, VkBuffer buffer, Callbacks) { delete object_of(buffer); };
  api.vkGetBufferMemoryRequirements = [](VkDevice, VkBuffer buffer, VkMemoryRequirements* requirements) {
    *requirements = {object_of(buffer)->bytes, 16, 0b1111};
  };
  api.vkAllocateMemory = [](VkDevice, const VkMemoryAllocateInfo* info, Callbacks, VkDeviceMemory* memory) {
    const uint32_t heap = info->memoryTypeIndex % 2;
    if (heap_use[heap] + info->allocationSize > heap_sizes[heap]) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    if (++allocation_count > kMostAllocations) return VK_ERROR_TOO_MANY_OBJECTS;
    heap_use[heap] += info->allocationSize;
    *memory = reinterpret_cast<VkDeviceMemory>(new Object{info->allocationSize, heap});
    return VK_SUCCESS;
  };
  api.vkFreeMemory = [](VkDevice, VkDeviceMemory memory, Callbacks) {
    const std::unique_ptr<Object> object(object_of(memory));
    heap_use[object->heap] -= object->bytes;
    --allocation_count;
  };
  api.vkBindBufferMemory = [](VkDevice, VkBuffer, VkDeviceMemory, VkDeviceSize) { return VK_SUCCESS; };
  api.vkMapMemory = [](VkDevice, VkDeviceMemory memory, VkDeviceSize, VkDeviceSize, VkMemoryMapFlags, void** data) {
    object_of(memory)->mapping.resize(object_of(memory)->bytes);
    *data = object_of(memory)->mapping.data();
    return VK_SUCCESS;
  };
  api.vkGetBufferDeviceAddress = [](VkDevice, const VkBufferDeviceAddressInfo*) { return VkDeviceAddress{kGiB}; };
}

// Any Vulkan device lends its instance.
std::unique_ptr<Context> open_steam_deck() {
  auto instance = std::make_unique<Instance>();
  std::vector<std::string> problems;
  std::vector<PhysicalDevice> devices = find_devices(*instance, problems);
  if (devices.empty()) fail(join(problems));
  PhysicalDevice& device = devices[0];
  device.extensions.erase(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  const_cast<InstanceApi&>(instance->api()).vkGetPhysicalDeviceMemoryProperties2 = describe_heaps;
  device.info = {.driver = "vulkan",
                 .name = "Steam Deck",
                 .kind = DeviceKind::kIntegratedGpu,
                 .features = {"float16", "int8-dot", "storage8", "storage16", "subgroup-32", "subgroup-64"},
                 .max_threads = 1024,
                 .max_shared_bytes = 65536,
                 .free_bytes = query_heaps(*instance, device).free_bytes(DeviceKind::kIntegratedGpu),
                 .max_buffer_bytes = 4 * kGiB - 4};
  auto context = std::make_unique<Context>(std::move(instance), std::move(device));
  replace_memory(const_cast<DeviceApi&>(context->api()));
  return context;
}

class IdleModule final : public Module {
 public:
  std::unique_ptr<Kernel> kernel(const KernelInfo&) override { return std::make_unique<Kernel>(); }
};

class IdleCommands final : public CommandList {
 public:
  void launch(Kernel&, std::span<const BufferRef>, std::span<const int32_t>, int64_t) override {}
  void copy(BufferRef, BufferRef, uint64_t) override {}
  void timestamp() override {}
  void run() override {}
  std::vector<double> timestamps() override { return {}; }
};

class SteamDeck final : public Device {
 public:
  const DeviceInfo& info() const override { return context_->physical().info; }
  std::unique_ptr<Buffer> allocate(uint64_t bytes, Memory memory) override {
    return allocator_.allocate(bytes, memory);
  }
  std::unique_ptr<Module> load(std::string_view) override { return std::make_unique<IdleModule>(); }
  std::unique_ptr<CommandList> record() override { return std::make_unique<IdleCommands>(); }
  void write(BufferRef, std::span<const std::byte>) override {}
  void read(BufferRef, std::span<std::byte>) override {}

 private:
  std::unique_ptr<Context> context_ = open_steam_deck();
  Allocator allocator_{*context_};
};

void place(const Path& folder, uint64_t local_bytes) {
  heap_sizes = {local_bytes, (16 * kGiB - local_bytes) / 2};
  SteamDeck deck;
  const Model model(deck, open_package(folder));
  std::cout << cat(R"({"context": )", model.context(), R"(, "local": )", heap_use[0], R"(, "host": )", heap_use[1],
                   R"(, "allocations": )", allocation_count, "}\n");
}

}  // namespace
}  // namespace treadle::runtime::vulkan

int main(int argc, char** argv) {
  try {
    if (argc != 3) treadle::fail("usage: place_on_steam_deck PACKAGE LOCAL_GIB");
    treadle::runtime::vulkan::place(argv[1], std::stoull(argv[2]) << 30U);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
