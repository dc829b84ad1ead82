// Lets another thread end a long job, such as a download or a compile, whose steps know nothing of who waits for it.
#pragma once

#include <atomic>
#include <exception>

namespace treadle {

// No Error, so that code which recovers from a failure lets it pass.
class Cancelled : public std::exception {
 public:
  const char* what() const noexcept override { return "cancelled"; }
};

// While one exists, raising `flag` cancels what this thread does, with its calls of for_each_in_parallel.
class CancellationScope {
 public:
  explicit CancellationScope(const std::atomic<bool>* flag);
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;
  ~CancellationScope();

  // This thread's flag, or null.
  static const std::atomic<bool>* flag();

 private:
  const std::atomic<bool>* outer_;
};

bool is_cancelled();
// Throws Cancelled. A loop that may run for seconds calls it on each turn.
void stop_if_cancelled();

}  // namespace treadle
