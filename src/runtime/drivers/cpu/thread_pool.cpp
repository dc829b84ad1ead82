#include "runtime/drivers/cpu/thread_pool.h"

#include <algorithm>
#include <system_error>

#include "support/arithmetic.h"
#include "support/error.h"

namespace treadle::runtime::cpu {
namespace {

// A share is cut into at most this many pieces, and a thread takes this fraction of those left: long runs at
// first, and short ones near the end, where they decide how long the others wait.
constexpr int64_t kMostPieces = 1024;
constexpr int64_t kFractionTaken = 4;

}  // namespace

ThreadPool::ThreadPool(int threads) : shares_(threads), scratch_(std::make_unique<Pages>(0)) {
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail("cpu: cannot start ", threads, " threads: ", error.what(), "; ask for fewer");
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  is_stopping_ = true;
  runs_.add(1);
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::reserve_scratch(uint64_t bytes) {
  if (bytes <= scratch_stride_) return;
  // Whole pages, so that the hardware does not prefetch one thread's lines into another's cache.
  const uint64_t stride = round_up(static_cast<int64_t>(bytes), 4096);
  scratch_ = std::make_unique<Pages>(stride * shares_.size());
  scratch_stride_ = stride;
}

void ThreadPool::run(std::span<const Launch> launches) {
  launches_ = launches;
  for (Share& share : shares_) share.taken.store({}, std::memory_order_relaxed);
  groups_done_.add(-groups_done_.value());
  if (std::ranges::any_of(launches, [](const Launch& launch) { return launch.groups > 1; })) {
    is_open_ = true;
    runs_.add(1);
  }
  walk(0);
  is_open_ = false;
  walkers_.wait_until([](int64_t walkers) { return walkers == 0; });
}

void ThreadPool::serve(int thread) {
  for (int64_t seen = 0;;) {
    runs_.wait_until([seen](int64_t runs) { return runs != seen; });
    seen = runs_.value();
    if (is_stopping_) return;
    walkers_.add(1);
    if (is_open_) walk(thread);
    walkers_.add(-1);
  }
}

void ThreadPool::walk(int thread) {
  const FlushDenormals flush;
  const int threads = static_cast<int>(shares_.size());
  int64_t goal = 0;
  uint32_t number = 0;
  for (const Launch& launch : launches_) {
    ++number;
    goal += launch.groups;
    if (launch.groups > 1 || thread == 0) {
      drain(number, thread, thread);
      for (int step = 1; step < threads && groups_done_.value() < goal; ++step) {
        drain(number, (thread + step) % threads, thread);
      }
    }
    groups_done_.wait_until([goal](int64_t done) { return done >= goal; });
  }
}

void ThreadPool::drain(uint32_t launch_number, int owner, int thread) {
  const Launch& launch = launches_[launch_number - 1];
  const int64_t threads = std::ssize(shares_);
  const int64_t start = ceil_div(int64_t{launch.groups} * owner, threads);
  const int64_t size = ceil_div(int64_t{launch.groups} * (owner + 1), threads) - start;
  const int64_t pieces = std::min(size, kMostPieces);
  const auto group_at = [&](int64_t piece) { return static_cast<int32_t>(start + size * piece / pieces); };
  void* scratch = scratch_->mapped().data() + scratch_stride_ * thread;

  std::atomic<Taken>& taken = shares_[owner].taken;
  int64_t groups_run = 0;
  for (Taken seen = taken.load(); seen.launch_number <= launch_number;) {
    Taken next = seen.launch_number == launch_number ? seen : Taken{.launch_number = launch_number};
    const int64_t left = pieces - next.from_front - next.from_back;
    if (left == 0) break;
    const int64_t count = ceil_div(left, kFractionTaken);
    const int64_t first = owner == thread ? next.from_front : pieces - next.from_back - count;
    (owner == thread ? next.from_front : next.from_back) += count;
    if (!taken.compare_exchange_weak(seen, next)) continue;
    launch.entry(launch.buffers.data(), launch.scalars.data(), group_at(first), group_at(first + count), scratch);
    groups_run += group_at(first + count) - group_at(first);
    seen = next;
  }
  if (groups_run != 0) groups_done_.add(groups_run);
}

}  // namespace treadle::runtime::cpu
