#include "runtime/c_api/loaded_graph.h"

#include <algorithm>

#include "runtime/c_api/tensors.h"

namespace treadle::runtime::c_api {

LoadedGraph::LoadedGraph(const Package& package, const treadle_model_options& options)
    : device_(
          open_device_for(package, options.device != nullptr ? options.device : "auto", {.threads = options.threads})),
      device_id_(device_->info().id()),
      model_(*device_, package, load_library(package, choose_target(package, device_->info()))),
      staging_(*device_, model_) {
  for (const Port& port : model_.functions().back().ports) {
    std::vector<int64_t>& shape = shapes_.emplace_back();
    for (const Formula& extent : port.shape) {
      const bool varies = std::ranges::count(extent.steps, Formula::Op::kCount, &Formula::Step::op) != 0;
      shape.push_back(varies ? -1 : extent.evaluate(1));
    }
    const DLDataType type = type_named(port.type);
    ports_.push_back({kMainFunction, port.name.c_str(), port.is_output ? 1 : 0, type.code, type.bits, type.lanes,
                      static_cast<int32_t>(shape.size()), shape.data()});
  }
}

DLDevice LoadedGraph::own_memory() const {
  const DLDevice device = dlpack_device(device_->info());
  return device.device_type == kDLVulkan ? DLDevice{kDLCPU, 0} : device;
}

}  // namespace treadle::runtime::c_api
