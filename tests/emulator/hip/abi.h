// The types and numbers of ROCm 7's hip_runtime_api.h. They are kept apart from the driver's, so as to check those.
#pragma once

#include <cstddef>

namespace treadle::emulator::hip {

constexpr int kVersion = 7 * 10'000'000;

// hipError_t
enum class Status : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidImage = 200,
  kNoBinaryForGpu = 209,
  kInvalidHandle = 400,
  kIllegalState = 401,
  kNotFound = 500,
  kNotReady = 600,
  kLaunchFailure = 719,
  kNotSupported = 801,
  kStreamCaptureUnsupported = 900,
};

// hipDeviceAttribute_t
enum class Attribute : int {
  kIntegrated = 16,
  kMaxThreadsPerBlock = 56,
  kMultiprocessorCount = 63,
  kMaxSharedMemoryPerBlock = 74,
  kWarpSize = 87,
};

constexpr int kMemcpyDefault = 4;
constexpr unsigned kEventDisableTiming = 2;

// hipDeviceProp_t. Neighbours of one type that the emulator leaves zero are one array here.
struct DeviceProperties {
  char name[256];
  char uuid_and_luid[16 + 8];
  unsigned luid_node_mask;
  size_t total_global_memory;
  size_t shared_memory_per_block;
  int registers_per_block;
  int warp_size;
  size_t memory_pitch;
  int max_threads_per_block;
  int max_threads_to_clock_rate[7];
  size_t total_constant_memory;
  int major;
  int minor;
  size_t texture_alignments[2];
  int device_overlap;
  int multiprocessor_count;
  int kernel_timeout_enabled;
  int integrated;
  int can_map_host_memory;
  int compute_mode;
  int texture_limits[26];
  int surface_limits[14];
  size_t surface_alignment;
  int concurrent_kernels_to_local_l1[16];
  size_t shared_memory_per_multiprocessor;
  int registers_to_cooperative_launch[12];
  size_t shared_memory_opt_in;
  int page_tables_to_access_policy[4];
  size_t reserved_shared_memory;
  int host_register_to_function_pointers[13];
  int reserved[63 + 32];
  char gcn_arch_name[256];
  size_t max_shared_memory_per_multiprocessor;
  int clock_instruction_rate;
  unsigned arch;
  unsigned* flush_registers[2];
  int unmatched_launches_to_revision[6];
};

}  // namespace treadle::emulator::hip
