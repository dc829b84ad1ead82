#include "support/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <vector>

#include "support/cancellation.h"

namespace treadle {

void for_each_in_parallel(size_t count, const std::function<void(size_t)>& work) {
  constexpr size_t kMaxThreads = 16;
  std::vector<std::exception_ptr> errors(count);
  std::atomic<size_t> next = 0;
  const auto take_turns = [&, flag = CancellationScope::flag()] {
    const CancellationScope scope(flag);
    for (size_t i = next++; i < count; i = next++) {
      try {
        stop_if_cancelled();
        work(i);
      } catch (...) {
        errors[i] = std::current_exception();
      }
    }
  };
  {
    const size_t threads = std::min({size_t{std::thread::hardware_concurrency()}, kMaxThreads, count});
    std::vector<std::jthread> others;
    for (size_t i = 1; i < threads; ++i) others.emplace_back(take_turns);
    take_turns();
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace treadle
