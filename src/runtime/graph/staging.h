// Runs a graph on tensors that may be in the host's memory, with any strides.
#pragma once

#include <functional>
#include <memory>

#include "runtime/graph/graph_model.h"

namespace treadle::runtime {

// Sets a tensor's device and data.
void point_at(DLTensor& tensor, Device& device, Buffer& buffer, uint64_t offset = 0);

// It keeps its buffers from call to call. The device and the model outlive it.
class Staging {
 public:
  // Gives the tensor for an output that had none, or null if it is not wanted.
  using MakeOutput = std::function<const DLTensor*(size_t port, std::span<const int64_t> shape)>;

  Staging(Device& device, GraphModel& model) : device_(device), model_(model) {}

  // There is an entry for each port. A tensor that a kernel can use as it is, is not copied.
  void run(std::span<const DLTensor* const> given, const MakeOutput& make_output);

 private:
  bool needs_copy(const DLTensor& tensor) const;
  Buffer& buffer(size_t slot, uint64_t bytes);
  // A compact tensor on the device, of the same type and shape.
  DLTensor stand_in(size_t port, DLTensor like);

  Device& device_;
  GraphModel& model_;
  std::vector<std::unique_ptr<Buffer>> buffers_;  // for each port, and then the scratch space
};

}  // namespace treadle::runtime
