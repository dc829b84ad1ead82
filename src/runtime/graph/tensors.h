// What the runtime needs to know of a DLPack tensor.
//
// On Vulkan, which has no addresses for the host, a tensor's `data` is the runtime::Buffer that holds it.
#pragma once

#include <dlpack/dlpack.h>

#include <span>
#include <string>
#include <string_view>

#include "runtime/drivers/driver.h"
#include "support/error.h"

namespace treadle::runtime {

// A caller's tensor has the wrong shape, type or device.
class ArgumentError : public Error {
 public:
  using Error::Error;
};

template <typename... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw ArgumentError(cat(parts...));
}

// Of an argument's address, in bytes.
inline constexpr int kTensorAlignment = 16;

// As PyTorch names them: "float32", "bfloat16", "float8_e4m3fn". An unknown type is described.
std::string type_name(DLDataType type);
// Throws, listing the known ones, if there is none of that name.
DLDataType type_named(std::string_view name);
inline bool same_type(DLDataType a, DLDataType b) { return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes; }

// As DeviceInfo::id.
std::string device_id(DLDevice device);
DLDevice dlpack_device(const DeviceInfo& device);
// Pinned memory counts as the CPU's, and managed memory as the GPU's.
DLDevice plain_device(DLDevice device);
bool same_device(DLDevice a, DLDevice b);

inline std::span<const int64_t> shape_of(const DLTensor& tensor) {
  return {tensor.shape, static_cast<size_t>(tensor.ndim)};
}
// In elements.
int64_t stride_of(const DLTensor& tensor, int dimension);
int64_t element_count(const DLTensor& tensor);
// From the first element to one past the last, in elements. The strides must not be negative.
int64_t span_of(const DLTensor& tensor);
bool is_compact(const DLTensor& tensor);
// Of the first element.
BufferRef place_of(const DLTensor& tensor);

// Whether a kernel that writes one could change the other. Views that interleave are given the benefit of the doubt.
bool overlap(const DLTensor& a, const DLTensor& b);

}  // namespace treadle::runtime
