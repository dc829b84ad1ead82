#include "runtime/measure/supervise.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstring>
#include <thread>

#include "runtime/measure/judge.h"
#include "support/error.h"

namespace treadle::measure {
namespace {

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// What the worker is doing, in memory that the supervisor shares.
struct Progress {
  static constexpr int kReference = -1;
  static constexpr int kPreparing = -2;  // several entries, so none is to blame

  std::atomic<int> contest = -1;
  std::atomic<int> entry = kReference;
  std::atomic<double> deadline = now() + 60;
  std::array<char, 1024> error{};
};

enum Exit : uint8_t { kFinished, kThrew, kWantsSuccessor };

std::vector<int> entries_left(const Batch& batch, const Results& results, int contest) {
  std::vector<int> left;
  for (int entry = 0; entry < std::ssize(batch.contests[contest].entries); ++entry) {
    const auto is_its = [&](const Result& result) { return result.contest == contest && result.entry == entry; };
    if (std::ranges::none_of(results.list, is_its)) left.push_back(entry);
  }
  return left;
}

Exit work(runtime::Device& device, const runtime::Package& package, const Batch& batch, bool one_by_one,
          Progress& progress) {
  start_results(package.folder, device.info().name, device.info().driver_version);
  const Results done = read_results(package.folder, batch);
  for (int contest = 0; contest < std::ssize(batch.contests); ++contest) {
    const std::vector<int> left = entries_left(batch, done, contest);
    if (left.empty() || batch.contests[contest].seconds == 0) continue;
    progress.entry = Progress::kReference;
    progress.contest = contest;
    Judge judge(device, package, batch.contests[contest], [&](double seconds) { progress.deadline = now() + seconds; });
    progress.entry = Progress::kPreparing;
    if (!one_by_one) judge.prepare(left);
    for (const int entry : left) {
      progress.entry = entry;
      Result result = judge.judge(entry);
      result.contest = contest;
      result.entry = entry;
      append_result(package.folder, result);
      if (result.outcome == kWrong) return kWantsSuccessor;
    }
  }
  return kFinished;
}

// The worker's status, or nothing if it had to be killed.
std::optional<int> wait_for(pid_t worker, const Progress& progress) {
  int status = 0;
  while (waitpid(worker, &status, WNOHANG) == 0) {
    if (now() > progress.deadline) {
      kill(worker, SIGKILL);
      waitpid(worker, &status, 0);
      return {};
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return status;
}

Result failure_of(std::optional<int> status, const Progress& progress) {
  Result result{progress.contest, progress.entry, kRefused, progress.error.data()};
  if (!status) {
    result.outcome = kHung;
    result.detail = "it did not finish";
  } else if (WIFSIGNALED(*status)) {
    result.outcome = kCrashed;
    result.detail = strsignal(WTERMSIG(*status));
  }
  return result;
}

}  // namespace

void measure_batch(const Path& folder, const std::string& device, const runtime::DeviceOptions& options) {
  const Batch batch = read_batch(folder);
  const runtime::Package package = runtime::open_package(folder);
  void* memory = mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail("cannot share memory with a worker: ", std::strerror(errno));

  for (bool one_by_one = false;;) {
    Progress& progress = *new (memory) Progress;
    const pid_t worker = fork();
    if (worker < 0) fail("cannot start a process: ", std::strerror(errno));
    if (worker == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      const rlimit no_core_file{};
      setrlimit(RLIMIT_CORE, &no_core_file);
      try {
        const auto opened = runtime::open_device_for(package, device, options);
        if (!can_run(opened->info(), package.manifest.targets[0].needs)) {
          fail(folder, ": this batch is for ", package.manifest.targets[0].needs.name, ", which ", opened->info().id(),
               " (", opened->info().name, ") cannot run");
        }
        _exit(work(*opened, package, batch, one_by_one, progress));
      } catch (const std::exception& error) {
        std::string_view(error.what()).copy(progress.error.data(), progress.error.size() - 1);
      }
      _exit(kThrew);
    }

    const std::optional<int> status = wait_for(worker, progress);
    const int code = status && WIFEXITED(*status) ? WEXITSTATUS(*status) : -1;
    if (code == kFinished) break;
    if (code == kWantsSuccessor) continue;
    Result failure = failure_of(status, progress);
    if (failure.contest < 0) fail(code == kThrew ? "" : "opening the device: ", failure.detail);
    if (failure.entry == Progress::kPreparing) {
      one_by_one = true;
    } else if (failure.entry == Progress::kReference) {
      for (const int entry : entries_left(batch, read_results(folder, batch), failure.contest)) {
        append_result(folder, {failure.contest, entry, kNoReference, failure.detail});
      }
    } else {
      append_result(folder, failure);
    }
  }
  munmap(memory, sizeof(Progress));
}

}  // namespace treadle::measure
