// What stands behind HIP's handles. Work waits in its stream until the host asks for it, so a missing wait shows.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "emulator/hip/abi.h"
#include "emulator/module.h"

namespace treadle::emulator::hip {

// Ends a call with this status. The cause, if there is one, goes to standard error.
struct Refusal {
  Status status;
  std::string cause;
};

template <typename Object>
class Handles {
 public:
  void* add(std::shared_ptr<Object> object) {
    void* handle = object.get();
    objects_[handle] = std::move(object);
    return handle;
  }
  const std::shared_ptr<Object>& at(void* handle) const {
    const auto entry = objects_.find(handle);
    if (entry == objects_.end())
      throw Refusal{Status::kInvalidHandle, "a handle is null, destroyed or of another kind"};
    return entry->second;
  }
  void remove(void* handle) { objects_.erase(at(handle).get()); }
  const auto& all() const { return objects_; }

 private:
  std::map<void*, std::shared_ptr<Object>> objects_;
};

using Work = std::function<void()>;
using Graph = std::vector<Work>;

struct Stream {
  std::deque<Work> queued;
  std::optional<Graph> captured;

  void submit(Work work);
};

struct Function {
  std::weak_ptr<Module> module;
  const Kernel* kernel;
};

struct Event {
  bool timed = true;
  bool recorded = false;
  std::optional<std::chrono::steady_clock::time_point> reached;
};

struct Gpu {
  static constexpr uint64_t kMemoryBytes = uint64_t{8} << 30;

  const Processor& processor;
  bool traces = false;  // each launch, on standard error
  bool lost = false;
  Memory memory;
  Handles<Module> modules;
  Handles<Function> functions;
  Handles<Stream> streams;
  Handles<Graph> graphs;
  Handles<Graph> graph_instances;
  Handles<Event> events;

  DeviceProperties properties() const;
  // Does the oldest work of the stream, if there is any. If that fails, the GPU is lost.
  void advance(Stream& stream);
  void finish(Stream& stream);
  void finish_all();

  void copy(void* to, const void* from, size_t bytes, Stream& stream);
  void launch(const Function& function, Launch launch, void** arguments, Stream& stream);
};

}  // namespace treadle::emulator::hip
