// What only the CPU driver has: its thread pool, and the limits that decide how many threads it gets.
#include <sched.h>

#include <algorithm>
#include <array>

#include "runtime/drivers/cpu/allowance.h"
#include "runtime/drivers/cpu/thread_pool.h"
#include "support/platform.h"
#include "support/testing.h"

namespace treadle::runtime::cpu {
namespace {

// Buffers: a count for each group, and one of faults. Scalars: what all counts must be before, and how many there are.
void count_once(void* const* buffers, const int32_t* scalars, int32_t first, int32_t end, void* scratch) {
  auto* counts = static_cast<std::atomic<int>*>(buffers[0]);
  auto* mark = static_cast<volatile int32_t*>(scratch);
  bool is_sound = reinterpret_cast<uintptr_t>(scratch) % 64 == 0;
  *mark = first;
  for (int32_t group = first; group < end; ++group) {
    is_sound &= counts[scalars[1] - 1 - group] >= scalars[0];
    is_sound &= counts[group]++ == scalars[0];
  }
  if (!is_sound || *mark != first) ++*static_cast<std::atomic<int>*>(buffers[1]);
}

TEST(ThreadPool, RunsEachGroupOnceAndEachLaunchAfterTheLast) {
  constexpr int kLaunches = 20;
  for (const int threads : {1, 2, 7}) {
    ThreadPool pool(threads);
    pool.reserve_scratch(4);
    for (const int groups : {1, 2, 6, 101, 9001}) {
      std::vector<std::atomic<int>> counts(groups);
      std::atomic<int> faults = 0;
      std::vector<Launch> launches;
      for (int i = 0; i < kLaunches; ++i)
        launches.push_back({count_once, {counts.data(), &faults}, {i, groups}, groups});
      for (int round = 0; round < 3; ++round) {
        pool.run(launches);
        EXPECT_TRUE(std::ranges::all_of(counts, [](auto& count) { return count.exchange(0) == kLaunches; }));
        EXPECT_EQ(faults, 0) << threads << " threads, " << groups << " groups";
      }
    }
  }
}

// It would never end if the groups ran one after another.
TEST(ThreadPool, RunsGroupsAtTheSameTime) {
  std::atomic<int> arrived = 0;
  const Entry meet = [](void* const* buffers, const int32_t*, int32_t first, int32_t end, void*) {
    auto& count = *static_cast<std::atomic<int>*>(buffers[0]);
    for (count += end - first; count < 3;) std::this_thread::yield();
  };
  ThreadPool(3).run(std::array{Launch{meet, {&arrived}, {}, 3}});
  EXPECT_EQ(arrived, 3);
}

TEST(CpuDevice, TakesTheThreadsThatAreAskedFor) {
  EXPECT_EQ(open_device("cpu", {.threads = 5})->info().compute_units, 5);
  EXPECT_ERROR(open_device("cpu", {.threads = -1}), "-1 threads");
}

TEST(CpuDevice, FollowsTheAffinityMask) {
  const int processor = platform::allowed_processors().back();
  std::jthread([processor] {
    cpu_set_t mask{};
    CPU_SET(processor, &mask);
    ASSERT_EQ(sched_setaffinity(0, sizeof(mask), &mask), 0);
    EXPECT_EQ(platform::allowed_processors(), std::vector{processor});
    EXPECT_EQ(open_device("cpu")->info().compute_units, 1);
  }).join();
}

class Allowance : public ::testing::Test {
 protected:
  // Eight cores, where processor n + 8 shares that of n.
  Allowance() {
    for (int n = 0; n < 16; ++n) {
      root.write(cat("sys/devices/system/cpu/cpu", n, "/topology/thread_siblings_list"), cat(n % 8, ',', n % 8 + 8));
      all.push_back(n);
    }
    root.write("proc/meminfo", "MemTotal:       9000 kB\nMemAvailable:   5000 kB\n");
  }

  test::ScratchFolder root;
  std::vector<int> all;
};

TEST_F(Allowance, CountsPhysicalCores) {
  EXPECT_EQ(useful_threads(all, root.path()), 8);
  EXPECT_EQ(useful_threads(std::array{0, 1, 8}, root.path()), 2);
  EXPECT_EQ(useful_threads(all, root / "absent"), 16);
}

TEST_F(Allowance, TakesTheLeastQuotaOnTheWayToItsGroup) {
  root.write("proc/self/cgroup", "0::/outer/inner\n");
  root.write("sys/fs/cgroup/outer/inner/cpu.max", "max 100000\n");
  EXPECT_EQ(useful_threads(all, root.path()), 8);
  root.write("sys/fs/cgroup/outer/cpu.max", "350000 100000\n");
  EXPECT_EQ(useful_threads(all, root.path()), 3);
  root.write("sys/fs/cgroup/outer/inner/cpu.max", "5000 100000\n");
  EXPECT_EQ(useful_threads(all, root.path()), 1);
}

TEST_F(Allowance, ReadsGroupsOfVersionOne) {
  root.write("proc/self/cgroup", "5:memory:/job\n3:cpu,cpuacct:/job\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(useful_threads(all, root.path()), 8);
  root.write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(useful_threads(all, root.path()), 2);
  root.write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "1000\n");
  root.write("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "700\n");
  root.write("sys/fs/cgroup/memory/job/memory.stat", "inactive_file 1\ntotal_inactive_file 50\n");
  EXPECT_EQ(free_memory(root.path()), 350);
}

TEST_F(Allowance, FreeMemoryIsWhatTheGroupLeavesWithItsCachedFiles) {
  root.write("proc/self/cgroup", "0::/job\n");
  root.write("sys/fs/cgroup/job/memory.max", "max\n");
  EXPECT_EQ(free_memory(root.path()), 5000 * 1024);
  root.write("sys/fs/cgroup/job/memory.max", "1000\n");
  root.write("sys/fs/cgroup/job/memory.current", "1200\n");
  EXPECT_EQ(free_memory(root.path()), 0);
  root.write("sys/fs/cgroup/job/memory.stat", "anon 600\ninactive_file 400\nactive_file 200\n");
  EXPECT_EQ(free_memory(root.path()), 400);
}

}  // namespace
}  // namespace treadle::runtime::cpu
