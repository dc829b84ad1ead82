#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>

#include "runtime/drivers/cpu/processor.h"

namespace treadle::runtime::cpu {

inline constexpr size_t kCacheLine = 64;

// A number that threads wait on. A wait spins at first, since most last microseconds. Then it offers its core to
// other threads, in case the awaited one has none, and at last it sleeps, so that an idle program costs nothing.
class alignas(kCacheLine) Counter {
 public:
  int64_t value() const { return value_.load(); }

  // A thread that sees the sum also sees all that this one wrote before.
  void add(int64_t amount) {
    value_.fetch_add(amount);
    if (sleepers_.load() == 0) return;
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

  template <typename Predicate>
  void wait_until(Predicate is_reached) {
    for (int spins = 0; spins < kSpins; ++spins) {
      if (is_reached(value())) return;
      pause();
    }
    const auto bedtime = std::chrono::steady_clock::now() + kWakefulTime;
    while (std::chrono::steady_clock::now() < bedtime) {
      if (is_reached(value())) return;
      std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, [&] { return is_reached(value()); });
    --sleepers_;
  }

 private:
  static constexpr int kSpins = 1000;  // 20 to 50 microseconds
  // Longer than the host takes between two tokens.
  static constexpr std::chrono::milliseconds kWakefulTime{2};

  std::atomic<int64_t> value_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace treadle::runtime::cpu
