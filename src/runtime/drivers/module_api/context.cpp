#include "runtime/drivers/module_api/context.h"

#include <chrono>

#include "runtime/drivers/module_api/describe_gpu.h"
#include "support/error.h"

namespace treadle::runtime::module_api {

void Release::operator()(Handle handle) const {
  context->make_current();
  function(handle);
}

CallersGpu::CallersGpu(const Api& api) : api_(api) {
  api.is_hip() ? api.hip_get_device(&device_) : api.cuda_get_context(&context_);
}

CallersGpu::~CallersGpu() {
  if (device_ >= 0) api_.hip_set_device(device_);
  if (context_ != nullptr) api_.cuda_set_context(context_);
}

Context::Context(const Api& api, int index) : api_(api) {
  api.check(api.device_get(&device_, index), cat("open GPU ", index));
  info_ = describe_gpu(api, device_);
  info_.index = index;
  if (!api.is_hip()) {
    Handle handle = nullptr;
    check(api.cuda_retain_context(&handle, device_), "start");
    primary_.handle = handle;
    primary_.device = device_;
    primary_.release = api.cuda_release_context;
  }
  enter();
  Handle stream = nullptr;
  check(api.stream_create(&stream, kNonBlocking), "make a stream");
  stream_ = own(stream, api.stream_destroy);

  size_t free = 0;
  size_t total = 0;
  check(api.memory_info(&free, &total), "measure its memory");
  info_.free_bytes = free;
  info_.max_buffer_bytes = total;
}

Result Context::make_current() const {
  return api_.is_hip() ? api_.hip_set_device(device_) : api_.cuda_set_context(primary_.handle);
}

void Context::enter() {
  // A lost device may go on reporting success for work that it never did.
  check(loss_, "go on");
  check(make_current(), "start");
}

void Context::check(Result result, std::string_view action) {
  if (result == kSuccess) return;
  const std::string failure = cat(info_.id(), " could not ", action, " (", api_.describe(result), ')');
  if (result == kOutOfMemory) {
    fail(failure, ": it is out of memory; use a smaller model or context, or close other programs that use it");
  }
  if (is_loss(result)) {
    loss_ = result;
    fail(failure, ": the device was lost, because it was reset, a kernel faulted, or the work outlasted the system's ",
         "time limit; start the program again, and look in the system log for the cause");
  }
  fail(failure);
}

Result Context::copy(void* to, const void* from, size_t bytes) const {
  return api_.is_hip() ? api_.hip_copy(to, from, bytes, kHipCopyByAddress, stream())
                       : api_.cuda_copy(to, from, bytes, stream());
}

void Context::wait() {
  // Waking from a blocking wait is slow beside a decode step, so this first polls. An integrated GPU shares its power
  // with the host, which therefore soon sleeps.
  const std::chrono::microseconds polling(info_.kind == DeviceKind::kDiscreteGpu ? 10'000 : 200);
  const auto deadline = std::chrono::steady_clock::now() + polling;
  Result result = kNotReady;
  while (result == kNotReady && std::chrono::steady_clock::now() < deadline) result = api_.stream_query(stream());
  // Also after a success: only a wait promises that the host sees what the device wrote.
  if (result == kSuccess || result == kNotReady) result = api_.stream_wait(stream());
  check(result, "run commands");
}

}  // namespace treadle::runtime::module_api
