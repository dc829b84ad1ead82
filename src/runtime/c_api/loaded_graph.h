// What stands behind a treadle_model whose package holds a graph.
#pragma once

#include <mutex>

#include "runtime/graph/staging.h"
#include "treadle/runtime.h"

namespace treadle::runtime::c_api {

class LoadedGraph {
 public:
  LoadedGraph(const Package& package, const treadle_model_options& options);

  const std::string& device_id() const { return device_id_; }
  const std::vector<treadle_port>& ports() const { return ports_; }
  // Where a caller's tensor may be, beside the host. No caller can name Vulkan's memory.
  DLDevice own_memory() const;

  std::recursive_timed_mutex& mutex() { return mutex_; }
  // The caller holds the mutex.
  void run(std::span<const DLTensor* const> tensors, const Staging::MakeOutput& make_output) {
    staging_.run(tensors, make_output);
  }

 private:
  std::unique_ptr<Device> device_;
  std::string device_id_;
  GraphModel model_;
  Staging staging_;
  std::vector<std::vector<int64_t>> shapes_;  // the ports point into them
  std::vector<treadle_port> ports_;
  std::recursive_timed_mutex mutex_;
};

}  // namespace treadle::runtime::c_api
