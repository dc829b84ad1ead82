#include "runtime/graph/tensors.h"

#include <algorithm>
#include <array>
#include <vector>

#include "support/error.h"

namespace treadle::runtime {
namespace {

struct NamedType {
  std::string_view name;
  DLDataType type;
};
constexpr std::array<NamedType, 12> kTypes = {{{"float32", {kDLFloat, 32, 1}},
                                               {"float16", {kDLFloat, 16, 1}},
                                               {"bfloat16", {kDLBfloat, 16, 1}},
                                               {"float8_e4m3fn", {kDLFloat8_e4m3fn, 8, 1}},
                                               {"int8", {kDLInt, 8, 1}},
                                               {"uint8", {kDLUInt, 8, 1}},
                                               {"int16", {kDLInt, 16, 1}},
                                               {"int32", {kDLInt, 32, 1}},
                                               {"int64", {kDLInt, 64, 1}},
                                               {"float64", {kDLFloat, 64, 1}},
                                               {"complex64", {kDLComplex, 64, 1}},
                                               {"bool", {kDLBool, 8, 1}}}};

struct NamedDriver {
  std::string_view name;
  DLDeviceType type;
};
constexpr std::array<NamedDriver, 4> kDrivers = {
    {{"cpu", kDLCPU}, {"vulkan", kDLVulkan}, {"rocm", kDLROCM}, {"cuda", kDLCUDA}}};

// Whether steps along the dimensions with strides below `limit` lead `distance` elements from an element of `a` to the
// same of `b`. It tries only the two nearest counts of each.
bool can_step(const DLTensor& a, const DLTensor& b, int64_t distance, int64_t limit) {
  int next = -1;
  for (int i = 0; i < a.ndim; ++i) {
    const int64_t stride = stride_of(a, i);
    if (stride > 0 && stride < limit && std::max(a.shape[i], b.shape[i]) > 1 &&
        (next < 0 || stride > stride_of(a, next)))
      next = i;
  }
  if (next < 0) return distance == 0;
  const int64_t stride = stride_of(a, next);
  const int64_t fewer = distance / stride - (distance % stride < 0 ? 1 : 0);
  return std::ranges::any_of(std::array{fewer, fewer + 1}, [&](int64_t steps) {
    return -b.shape[next] < steps && steps < a.shape[next] && can_step(a, b, distance - steps * stride, stride);
  });
}

}  // namespace

std::string type_name(DLDataType type) {
  const auto* found = std::ranges::find_if(kTypes, [&](const NamedType& row) { return same_type(row.type, type); });
  if (found != kTypes.end()) return std::string(found->name);
  return cat("DLPack type ", int{type.code}, " of ", int{type.bits} * type.lanes, " bits");
}

DLDataType type_named(std::string_view name) {
  const auto* found = std::ranges::find(kTypes, name, &NamedType::name);
  if (found != kTypes.end()) return found->type;
  std::vector<std::string_view> names;
  for (const NamedType& row : kTypes) names.push_back(row.name);
  refuse("there is no type '", name, "'; there are ", join(names));
}

DLDevice plain_device(DLDevice device) {
  switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost:
    case kDLROCMHost: return {kDLCPU, 0};
    case kDLCUDAManaged: return {kDLCUDA, device.device_id};
    default: return device;
  }
}

bool same_device(DLDevice a, DLDevice b) {
  a = plain_device(a);
  b = plain_device(b);
  return a.device_type == b.device_type && a.device_id == b.device_id;
}

std::string device_id(DLDevice device) {
  device = plain_device(device);
  const auto* found = std::ranges::find(kDrivers, device.device_type, &NamedDriver::type);
  if (found == kDrivers.end()) return cat("DLPack device type ", static_cast<int>(device.device_type));
  return DeviceInfo{.driver = std::string(found->name), .index = device.device_id}.id();
}

DLDevice dlpack_device(const DeviceInfo& device) {
  return {std::ranges::find(kDrivers, device.driver, &NamedDriver::name)->type, device.index};
}

int64_t stride_of(const DLTensor& tensor, int dimension) {
  if (tensor.strides != nullptr) return tensor.strides[dimension];
  int64_t stride = 1;
  for (int i = dimension + 1; i < tensor.ndim; ++i) stride *= tensor.shape[i];
  return stride;
}

int64_t element_count(const DLTensor& tensor) {
  int64_t count = 1;
  for (const int64_t extent : shape_of(tensor)) count *= extent;
  return count;
}

int64_t span_of(const DLTensor& tensor) {
  int64_t span = 1;
  for (int i = 0; i < tensor.ndim; ++i) {
    if (tensor.shape[i] == 0) return 0;
    span += (tensor.shape[i] - 1) * stride_of(tensor, i);
  }
  return span;
}

bool is_compact(const DLTensor& tensor) {
  int64_t stride = 1;
  for (int i = tensor.ndim; i-- > 0; stride *= tensor.shape[i]) {
    if (tensor.shape[i] != 1 && stride_of(tensor, i) != stride) return element_count(tensor) == 0;
  }
  return true;
}

BufferRef place_of(const DLTensor& tensor) {
  if (tensor.device.device_type == kDLVulkan) return {static_cast<Buffer*>(tensor.data), tensor.byte_offset};
  return {nullptr, reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset};
}

bool overlap(const DLTensor& a, const DLTensor& b) {
  const BufferRef first = place_of(a);
  const BufferRef second = place_of(b);
  const auto end = [](const DLTensor& tensor) {
    return place_of(tensor).offset + span_of(tensor) * tensor.dtype.bits / 8;
  };
  if (first.buffer != second.buffer || std::max(first.offset, second.offset) >= std::min(end(a), end(b))) return false;
  if (first.offset == second.offset || (span_of(a) <= element_count(a) && span_of(b) <= element_count(b))) return true;
  bool are_alike = a.ndim == b.ndim && a.dtype.bits == b.dtype.bits;
  for (int i = 0; are_alike && i < a.ndim; ++i) are_alike = stride_of(a, i) == stride_of(b, i);
  return are_alike && can_step(a, b, static_cast<int64_t>(second.offset - first.offset) * 8 / a.dtype.bits, INT64_MAX);
}

}  // namespace treadle::runtime
