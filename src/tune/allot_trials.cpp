#include "tune/allot_trials.h"

#include <algorithm>
#include <cmath>
#include <thread>

namespace treadle::tune {
namespace {

// Setting up a kernel's contest costs as much as a few trials, so trials come several at a time.
constexpr size_t kLeastTogether = 6;
constexpr size_t kMostTogether = 18;

// The model learns nothing within a round, so rounds are small while it knows little.
size_t most_together(const Task& task) {
  return std::clamp(task.search.leaders().size() / 4, kLeastTogether, kMostTogether);
}

}  // namespace

double Allotter::cost(const Task& task) const {
  const double building = std::max(0.4, 3 * task.lowering_seconds) / std::max(std::thread::hardware_concurrency(), 1U);
  // A GPU's driver compiles the code again, and gains little from more cores.
  const double running = subject_.target.is_gpu() ? 0.04 + task.lowering_seconds / 2 : 0.15;
  return pace_ * (building + running + 5 * subject_.seconds(task));
}

void Allotter::observe(double expected, double taken) {
  if (expected > 0) pace_ *= std::clamp(std::pow(taken / expected, 0.7), 0.5, 3.0);
}

std::map<Task*, size_t> Allotter::allot(double seconds, size_t most) {
  std::map<Task*, double> claims;
  for (Task& task : subject_.tasks) {
    const double claim = subject_.share(task) * task.search.promise();
    if (claim > 0 && task.call->kernel.name.find(only_) != std::string::npos) claims[&task] = claim;
  }
  std::map<Task*, size_t> counts;
  while (!claims.empty() && most > 0 && (seconds > 0 || counts.empty())) {
    // Whichever would be least over its due afterwards.
    Task* task = std::ranges::min_element(claims, {}, [&](const auto& entry) {
                   return (spent_[entry.first] + kLeastTogether * cost(*entry.first) / 2) / entry.second;
                 })->first;
    const auto affordable = static_cast<size_t>(std::max(seconds, 0.0) / cost(*task));
    if (affordable < 2 && !counts.empty()) break;
    if (counts[task] >= most_together(*task)) {
      // The rest of the round is only for kernels that matter nearly as much.
      const double claim = claims.extract(task).mapped();
      std::erase_if(claims, [&](const auto& entry) { return entry.second < claim / 4; });
      continue;
    }
    const size_t count = std::clamp<size_t>(affordable, 1, std::min(kLeastTogether, most));
    counts[task] += count;
    most -= count;
    spent_[task] += static_cast<double>(count) * cost(*task);
    seconds -= static_cast<double>(count) * cost(*task);
  }
  return counts;
}

}  // namespace treadle::tune
