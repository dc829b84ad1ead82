#include "runtime/graph/staging.h"

#include <algorithm>
#include <cstring>

namespace treadle::runtime {
namespace {

uint64_t compact_bytes(const DLTensor& tensor) { return element_count(tensor) * tensor.dtype.bits / 8; }

// Calls `copy` with each run of neighbours, and where a compact tensor would have it.
void for_each_run(const DLTensor& tensor, const std::function<void(std::span<std::byte>, uint64_t)>& copy) {
  const int64_t width = tensor.dtype.bits / 8;
  int outer = tensor.ndim;
  int64_t run = 1;
  while (outer > 0 && (tensor.shape[outer - 1] == 1 || stride_of(tensor, outer - 1) == run))
    run *= tensor.shape[--outer];
  const int64_t count = element_count(tensor);
  for (int64_t first = 0; first < count; first += run) {
    int64_t place = 0;
    int64_t rest = first / run;
    for (int d = outer; d-- > 0; rest /= tensor.shape[d]) place += rest % tensor.shape[d] * stride_of(tensor, d);
    copy({static_cast<std::byte*>(tensor.data) + tensor.byte_offset + place * width, static_cast<size_t>(run * width)},
         first * width);
  }
}

void upload(Device& device, const DLTensor& from, BufferRef to) {
  std::vector<std::byte> gathered(is_compact(from) ? 0 : compact_bytes(from));
  for_each_run(from, [&](std::span<std::byte> run, uint64_t at) {
    if (gathered.empty()) return device.write(to, run);
    std::memcpy(&gathered[at], run.data(), run.size());
  });
  if (!gathered.empty()) device.write(to, gathered);
}

void download(Device& device, BufferRef from, const DLTensor& to) {
  std::vector<std::byte> gathered(is_compact(to) ? 0 : compact_bytes(to));
  if (!gathered.empty()) device.read(from, gathered);
  for_each_run(to, [&](std::span<std::byte> run, uint64_t at) {
    if (gathered.empty()) return device.read(from, run);
    std::memcpy(run.data(), &gathered[at], run.size());
  });
}

// Before any arithmetic on the shape.
void check_count(const Port& port, std::span<const int64_t> shape) {
  double elements = 1;
  for (const int64_t extent : shape) elements *= static_cast<double>(std::max<int64_t>(extent, 1));
  if (elements > INT32_MAX) refuse(port.name, " has more than 2^31 elements");
}

}  // namespace

void point_at(DLTensor& tensor, Device& device, Buffer& buffer, uint64_t offset) {
  tensor.device = dlpack_device(device.info());
  // PyTorch takes no offset beside an address.
  const bool has_address = tensor.device.device_type != kDLVulkan;
  tensor.data = has_address ? static_cast<void*>(static_cast<std::byte*>(device.address(buffer)) + offset) : &buffer;
  tensor.byte_offset = has_address ? 0 : offset;
}

bool Staging::needs_copy(const DLTensor& tensor) const {
  if (plain_device(tensor.device).device_type != kDLCPU) return false;
  return device_.info().kind != DeviceKind::kCpu || !is_compact(tensor) ||
         place_of(tensor).offset % kTensorAlignment != 0;
}

Buffer& Staging::buffer(size_t slot, uint64_t bytes) {
  buffers_.resize(std::max(buffers_.size(), slot + 1));
  if (!buffers_[slot] || buffers_[slot]->size() < bytes) {
    buffers_[slot].reset();
    buffers_[slot] = device_.allocate(std::max<uint64_t>(bytes, 1), Memory::kDevice);
  }
  return *buffers_[slot];
}

DLTensor Staging::stand_in(size_t port, DLTensor like) {
  like.strides = nullptr;
  point_at(like, device_, buffer(port, compact_bytes(like)));
  return like;
}

void Staging::run(std::span<const DLTensor* const> given, const MakeOutput& make_output) {
  const std::vector<Port>& ports = model_.functions().back().ports;
  std::vector<const DLTensor*> callers(given.begin(), given.end());
  std::vector<const DLTensor*> used = callers;
  std::vector<DLTensor> copies(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    if (given[i] == nullptr) continue;
    check_count(ports[i], shape_of(*given[i]));
    if (needs_copy(*given[i])) used[i] = &(copies[i] = stand_in(i, *given[i]));
  }
  const Binding binding = model_.bind(used);

  std::vector<std::vector<int64_t>> shapes(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    if (given[i] != nullptr) continue;
    shapes[i] = binding.shape_of(ports[i]);
    check_count(ports[i], shapes[i]);
    used[i] = callers[i] = make_output(i, shapes[i]);
    const DLTensor like{
        .ndim = static_cast<int32_t>(shapes[i].size()), .dtype = type_named(ports[i].type), .shape = shapes[i].data()};
    if (used[i] == nullptr || needs_copy(*used[i])) used[i] = &(copies[i] = stand_in(i, like));
  }

  const auto is_copied = [&](size_t i) { return callers[i] != nullptr && used[i] != callers[i]; };
  for (size_t i = 0; i < ports.size(); ++i) {
    if (is_copied(i) && !ports[i].is_output) upload(device_, *callers[i], {buffers_[i].get()});
  }
  model_.run(binding, used, {{&buffer(ports.size(), binding.function->scratch_bytes)}});
  for (size_t i = 0; i < ports.size(); ++i) {
    if (is_copied(i) && ports[i].is_output) download(device_, {buffers_[i].get()}, *callers[i]);
  }
}

}  // namespace treadle::runtime
