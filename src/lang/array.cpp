#include <algorithm>

#include "lang/inside.h"
#include "runtime/graph/staging.h"

namespace treadle::lang {

using runtime::refuse;

struct Array::State {
  // `like` gives the type, the shape and the strides.
  State(std::shared_ptr<Machine> owner, const DLTensor& like, uint64_t offset)
      : machine(std::move(owner)), shape(like.shape, like.shape + like.ndim), tensor(like) {
    double most = 1;
    for (int i = 0; i < like.ndim; ++i) {
      if (shape[i] < 0) refuse("a tensor cannot have the shape [", join(shape), ']');
      most *= static_cast<double>(std::max<int64_t>(shape[i], 1));
    }
    if (most > 0x1p40) refuse("a tensor of the shape [", join(shape), "] is too large");
    for (int i = 0; i < like.ndim; ++i) strides.push_back(runtime::stride_of(like, i));
    if (std::ranges::any_of(strides, [](int64_t stride) { return stride < 0; }))
      refuse("a tensor cannot have negative strides; give a copy");
    runtime::Device& device = machine->device();
    const std::scoped_lock lock(machine->mutex());
    machine->manage(
        [&] { buffer = device.allocate(offset + std::max<uint64_t>(bytes(), 1), runtime::Memory::kDevice); });
    tensor.shape = shape.data();
    tensor.strides = strides.data();
    point_at(tensor, device, *buffer, offset);
    place = {buffer.get(), offset};
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    const std::scoped_lock lock(machine->mutex());
    machine->manage([&] { buffer.reset(); });
  }

  uint64_t bytes() const { return runtime::span_of(tensor) * tensor.dtype.bits / 8 * tensor.dtype.lanes; }
  void write(const void* from) const {
    const std::scoped_lock lock(machine->mutex());
    machine->manage([&] { machine->device().write(place, {static_cast<const std::byte*>(from), bytes()}); });
  }

  std::shared_ptr<Machine> machine;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  DLTensor tensor;
  std::unique_ptr<runtime::Buffer> buffer;
  runtime::BufferRef place;
};

Array::Array(const Device& device, const std::vector<int64_t>& shape, const std::string& type) {
  std::vector<int64_t> extents = shape;
  const DLTensor like{
      .ndim = static_cast<int32_t>(shape.size()), .dtype = runtime::type_named(type), .shape = extents.data()};
  state_ = std::make_shared<State>(Inside::of(device), like, 0);
}

Array::Array(const Device& device, const DLTensor& source) {
  if (runtime::plain_device(source.device).device_type != kDLCPU)
    refuse("the tensor to copy is on ", runtime::device_id(source.device), ", and must be in the host's memory");
  const uint64_t address = runtime::place_of(source).offset;
  state_ = std::make_shared<State>(Inside::of(device), source, address % runtime::kTensorAlignment);
  state_->write(reinterpret_cast<const void*>(address));
}

const DLTensor& Array::tensor() const { return state_->tensor; }

Array Array::to(const Device& device) const {
  std::vector<std::byte> bytes(state_->bytes());
  {
    const std::scoped_lock lock(state_->machine->mutex());
    state_->machine->manage([&] { state_->machine->device().read(state_->place, bytes); });
  }
  Array copy(std::make_shared<State>(Inside::of(device), tensor(), state_->place.offset));
  copy.state_->write(bytes.data());
  return copy;
}

}  // namespace treadle::lang
