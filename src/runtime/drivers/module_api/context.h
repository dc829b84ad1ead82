// One opened GPU and the stream on which all its work runs.
#pragma once

#include <atomic>
#include <memory>
#include <string_view>

#include "runtime/drivers/module_api/api.h"

namespace treadle::runtime::module_api {

class Context;

struct Release {
  const Context* context = nullptr;
  Result (*function)(Handle) = nullptr;
  void operator()(Handle handle) const;
};

// An object of a device, destroyed with its owner.
using Owned = std::unique_ptr<void, Release>;

// Gives the thread back its current GPU, on which another library in the process may rely.
class CallersGpu {
 public:
  explicit CallersGpu(const Api& api);
  CallersGpu(const CallersGpu&) = delete;
  CallersGpu& operator=(const CallersGpu&) = delete;
  ~CallersGpu();

 private:
  const Api& api_;
  Handle context_ = nullptr;
  int device_ = -1;
};

class Context {
 public:
  Context(const Api& api, int index);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  const Api& api() const { return api_; }
  const DeviceInfo& info() const { return info_; }
  Handle stream() const { return stream_.get(); }

  // The current device is a property of the thread, so each operation starts with this. Throws if the device is lost.
  void enter();
  // Throws unless `result` is a success. `action` completes "could not ...".
  void check(Result result, std::string_view action);
  Owned own(Handle handle, Result (*release)(Handle)) const { return {handle, {this, release}}; }

  // On the stream. Either side may be memory of the device or of the host.
  Result copy(void* to, const void* from, size_t bytes) const;
  // Until the stream is empty.
  void wait();

 private:
  friend Release;

  // CUDA's primary context, which lives for as long as anyone in the process holds it.
  struct Primary {
    Primary() = default;
    Primary(const Primary&) = delete;
    Primary& operator=(const Primary&) = delete;
    ~Primary() {
      if (handle != nullptr) release(device);
    }
    Handle handle = nullptr;
    int device = 0;
    Result (*release)(int) = nullptr;
  };

  Result make_current() const;

  Api api_;
  int device_ = 0;
  DeviceInfo info_;
  Primary primary_;
  Owned stream_;
  std::atomic<Result> loss_ = kSuccess;
};

}  // namespace treadle::runtime::module_api
