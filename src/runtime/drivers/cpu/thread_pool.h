// Runs a list of launches on several threads.
//
// The threads walk the list together, with no one handing out work. Each has a contiguous share of every launch,
// which it takes from the front, so that it streams through memory. When that is done it takes from the back of
// the others' shares. A launch is over when all its groups have run, not when all threads have arrived, so a thread
// that is late or has lost its core holds up no one unless it is in the middle of a group.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "runtime/drivers/cpu/counter.h"
#include "runtime/drivers/cpu/pages.h"

namespace treadle::runtime::cpu {

using Entry = void (*)(void* const* buffers, const int32_t* scalars, int32_t first_group, int32_t end_group,
                       void* scratch);

struct Launch {
  Entry entry = nullptr;
  std::vector<void*> buffers;
  std::vector<int32_t> scalars;
  int32_t groups = 0;
};

class ThreadPool {
 public:
  // The caller of run() is one of the threads.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  // Gives each thread at least this much scratch memory.
  void reserve_scratch(uint64_t bytes);
  // Returns when all have run, in order. A launch of one group runs on the calling thread.
  void run(std::span<const Launch> launches);

 private:
  // How much of a thread's share has been taken. It names its launch, so nothing is reset between launches.
  struct alignas(sizeof(uint64_t)) Taken {
    uint32_t launch_number = 0;  // from 1
    uint16_t from_front = 0;     // in pieces
    uint16_t from_back = 0;
  };
  struct alignas(kCacheLine) Share {
    std::atomic<Taken> taken;
  };

  void serve(int thread);
  void walk(int thread);
  // Runs what is left of `owner`'s share of a launch.
  void drain(uint32_t launch_number, int owner, int thread);
  void stop();

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  std::unique_ptr<Pages> scratch_;
  uint64_t scratch_stride_ = 0;

  // A worker reads the members above and `launches_` only if it finds `is_open_` after joining `walkers_`.
  std::span<const Launch> launches_;
  std::atomic<bool> is_open_ = false;
  std::atomic<bool> is_stopping_ = false;
  Counter runs_;
  Counter walkers_;
  Counter groups_done_;  // in this run
};

}  // namespace treadle::runtime::cpu
