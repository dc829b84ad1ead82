// What every device offers: buffers, modules, command lists and timers.
//
// A Device outlives all that it made, and one thread uses it at a time. Failures throw Error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace treadle::runtime {

enum class DeviceKind : uint8_t { kDiscreteGpu, kIntegratedGpu, kCpu, kSoftwareGpu };  // best first

struct DeviceInfo {
  std::string driver;  // "cpu", "vulkan", "rocm" or "cuda"
  int index = 0;       // among that driver's devices
  std::string name;
  std::string driver_version;  // "radv Mesa 25.0", "CUDA 13.0"; empty on the CPU
  DeviceKind kind = DeviceKind::kCpu;
  // cpu: "x86-64" or "aarch64", and LLVM's names for what the processor and the system support ("avx2", "fma",
  // "f16c", "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni", "avxvnni").
  // vulkan: "storage8", "storage16", "float16", "int8-dot" (only if accelerated), "subgroup-N" for each size N that a
  // kernel may ask for, with full subgroups and arithmetic, clustered and shuffle operations, and "matrix-MxNxK" for
  // each cooperative matrix of f16 with f32 sums; "constants256" for 256 bytes of push constants.
  // rocm: the processor, as "gfx1100". cuda: "sm_80" and each later version that the device can run, "sm_90a" too.
  std::set<std::string> features;
  int compute_units = 0;     // threads in use, or a GPU's cores; 0 if the driver does not tell
  int max_threads = 1;       // in a group
  int max_shared_bytes = 0;  // for a group; 0 on the CPU
  uint64_t free_bytes = 0;   // when the device was listed or opened
  uint64_t max_buffer_bytes = 0;

  // As --device takes it: "cpu", "vulkan:0".
  std::string id() const;
};

enum class Memory : uint8_t {
  kDevice,  // fast for kernels
  kHost,    // mapped, for copies to and from the host
};

// Starts as zeros and is aligned to 256 bytes.
class Buffer {
 public:
  virtual ~Buffer() = default;
  virtual uint64_t size() const = 0;
  // Empty unless the host can address it. It always can for Memory::kHost and on the CPU.
  virtual std::span<std::byte> mapped() = 0;
};

// With no buffer, `offset` is the address of memory that the caller has on the device. Vulkan has no such memory.
struct BufferRef {
  Buffer* buffer = nullptr;
  uint64_t offset = 0;
};

// A kernel runs as a row of independent groups. Its arguments are addresses and 32-bit scalars.
//
// cpu:    void entry(void* const* buffers, const int32_t* scalars, int32_t first_group, int32_t end_group,
//                    void* scratch), in an ELF shared object. `scratch` is the thread's own, aligned to 64 bytes.
// vulkan: a SPIR-V module. Push constants hold each buffer's device address, then the scalars, then the number to
//         add to WorkgroupId.x, so that a launch can be cut into several dispatches.
// rocm:   a code object. cuda: PTX. The parameters are the addresses, then the scalars. Shared memory is static,
//         except in PTX that needs more than 48 KiB.
struct KernelInfo {
  std::string entry;
  int buffer_count = 0;
  int scalar_count = 0;
  int threads = 1;
  int subgroup_size = 0;      // 0 if any will do
  int shared_bytes = 0;       // on the CPU, the size of `scratch`
  bool starts_early = false;  // it waits for earlier launches itself, so the device need not
};

class Kernel {
 public:
  virtual ~Kernel() = default;
};

// Outlives its kernels.
class Module {
 public:
  virtual ~Module() = default;
  // May be called from several threads at once.
  virtual std::unique_ptr<Kernel> kernel(const KernelInfo& info) = 0;
};

// Recorded once and run many times. Each command sees all that earlier ones wrote. What it names must outlive it.
class CommandList {
 public:
  virtual ~CommandList() = default;
  virtual void launch(Kernel& kernel, std::span<const BufferRef> buffers, std::span<const int32_t> scalars,
                      int64_t groups) = 0;
  virtual void copy(BufferRef from, BufferRef to, uint64_t bytes) = 0;
  // Notes the time at which all earlier commands have ended.
  virtual void timestamp() = 0;
  // Runs the commands and waits. The first call ends the recording. Later calls allocate nothing.
  virtual void run() = 0;
  // Of the last run, in seconds since its first timestamp.
  virtual std::vector<double> timestamps() = 0;
};

struct Dispatch {
  Kernel* kernel = nullptr;
  std::span<const BufferRef> buffers;
  std::span<const int32_t> scalars;
  int64_t groups = 0;
};

// A hipStream_t or a CUstream of the caller's, on which null is the default stream.
using Stream = void*;

class Device {
 public:
  virtual ~Device() = default;
  virtual const DeviceInfo& info() const = 0;
  virtual std::unique_ptr<Buffer> allocate(uint64_t bytes, Memory memory) = 0;
  virtual std::unique_ptr<Module> load(std::string_view code) = 0;
  virtual std::unique_ptr<CommandList> record() = 0;
  // Both return when the bytes have arrived.
  virtual void write(BufferRef to, std::span<const std::byte> bytes) = 0;
  virtual void read(BufferRef from, std::span<std::byte> bytes) = 0;

  // Runs kernels in order, once. Given a stream, a driver that has streams returns at once, and may be captured.
  virtual void submit(std::span<const Dispatch> dispatches, std::optional<Stream> stream);
  // As other libraries in the process know it; null on Vulkan.
  virtual void* address(Buffer& buffer) { return buffer.mapped().data(); }
};

struct DeviceOptions {
  int threads = 0;  // of the CPU device; 0 fits the affinity mask, the cgroup's quota and the physical cores
};

struct DriverReport {
  std::string driver;
  std::vector<DeviceInfo> devices;
  std::vector<std::string> problems;  // why the driver, or one of its devices, cannot be used
};

std::vector<DriverReport> list_devices();

// `name` is "auto", "cpu", "vulkan[:N]", "rocm[:N]" or "cuda[:N]". A named device is opened or refused, never replaced.
std::unique_ptr<Device> open_device(std::string_view name, const DeviceOptions& options = {});

}  // namespace treadle::runtime
