#include "tune/candidate.h"

#include <algorithm>
#include <utility>

#include "compiler/cache_root.h"
#include "ir/print.h"
#include "support/error.h"
#include "support/parallel.h"
#include "tune/estimate_time.h"

namespace treadle::tune {
namespace {

// Larger code takes many seconds to compile, and overflows instruction caches.
constexpr int64_t kMostInstructions = 60'000;
constexpr int kMostWaves = 4;

std::string layouts_of(const compiler::ScheduledModel& scheduled, const Task& task, ir::Role role) {
  std::string text;
  for (const std::string& name : task.call->tensors) {
    if (task.step->graph->graph.tensors.at(name).role == role)
      text += to_string(scheduled.placement(name).effective_layout());
  }
  return text;
}

void schedule_one(const Subject& subject, Candidate& candidate) {
  const Task& task = *candidate.task;
  auto scheduled = std::make_shared<compiler::ScheduledModel>(subject.untuned);
  scheduled->reschedule(*task.call, candidate.decisions);
  if (layouts_of(*scheduled, task, ir::Role::kCache) != layouts_of(subject.untuned, task, ir::Role::kCache)) return;
  const std::string layouts = layouts_of(*scheduled, task, ir::Role::kWeight);
  if (layouts != layouts_of(subject.untuned, task, ir::Role::kWeight))
    candidate.layout = compiler::digest(task.digest + layouts);
  if (candidate.owner != nullptr) scheduled->reschedule(*candidate.owner->call, candidate.owner_decisions);
  candidate.digest = compiler::digest(to_string(scheduled->kernel(candidate.timed_call())));
  candidate.scheduled = std::move(scheduled);
}

// Its time over the default's, by the prior; 0 if it cannot be lowered or is too large.
double estimated_ratio(Subject& subject, const Candidate& candidate) {
  const Task& task = *candidate.task;
  try {
    const lower::Lowered lowered = subject.cache.lowered.get(
        candidate.digest, [&] { return lower::lower(candidate.scheduled->kernel(*task.call), subject.target); });
    const Estimate estimate = estimate_time(lowered, task.work, *task.step, subject.machine);
    return estimate.instructions > kMostInstructions ? 0 : estimate.seconds / task.modelled;
  } catch (const Error&) {
    return 0;
  }
}

// Tells the search of those that are illegal or duplicates, and drops them.
void sift(Subject& subject, std::vector<Candidate>& candidates, Pruned& pruned, const Stop& stop) {
  schedule_candidates(subject, candidates, stop);
  std::erase_if(candidates, [&](const Candidate& candidate) {
    Task& task = *candidate.task;
    if (!candidate.scheduled) {
      if (stop()) return true;
      task.search.reject(candidate.decisions);
      ++pruned.illegal;
      return true;
    }
    task.search.widen(candidate.scheduled->schedule_of(*task.call).choices());
    const Decisions& first = task.by_code.try_emplace(candidate.digest, candidate.decisions).first->second;
    if (first == candidate.decisions) return false;
    task.search.set_twin(candidate.decisions, first);
    ++pruned.duplicate;
    return true;
  });

  std::vector<double> ratios(candidates.size(), -1);
  for_each_in_parallel(candidates.size(), [&](size_t i) {
    if (!stop()) ratios[i] = estimated_ratio(subject, candidates[i]);
  });
  std::vector<Candidate> kept;
  for (size_t i = 0; i < candidates.size(); ++i) {
    Search& search = candidates[i].task->search;
    if (ratios[i] > 0) {
      search.set_estimate(candidates[i].decisions, ratios[i]);
      kept.push_back(std::move(candidates[i]));
    } else if (ratios[i] == 0) {
      search.reject(candidates[i].decisions);
      ++pruned.illegal;
    }
  }
  candidates = std::move(kept);
}

}  // namespace

void schedule_candidates(Subject& subject, std::span<Candidate> candidates, const Stop& stop) {
  for_each_in_parallel(candidates.size(), [&](size_t i) {
    try {
      if (!stop()) schedule_one(subject, candidates[i]);
    } catch (const Error&) {
      candidates[i].scheduled = nullptr;
    }
  });
}

std::vector<Candidate> find_candidates(Subject& subject, const std::map<Task*, size_t>& wanted, Pruned& pruned,
                                       const Stop& stop) {
  std::map<Task*, std::vector<Candidate>> found;
  for (int wave = 0; wave < kMostWaves && !stop(); ++wave) {
    std::vector<Candidate> fresh;
    for (const auto& [task, count] : wanted) {
      if (found[task].size() >= count) continue;
      // Half as many again, for the cost model to choose among once they are lowered.
      for (Decisions& decisions : task->search.propose(count + count / 2 - found[task].size()))
        fresh.push_back({task, std::move(decisions)});
    }
    sift(subject, fresh, pruned, stop);
    for (Candidate& candidate : fresh) found[candidate.task].push_back(std::move(candidate));
  }

  std::vector<Candidate> chosen;
  for (auto& [task, candidates] : found) {
    std::vector<Decisions> order;
    for (const Candidate& candidate : candidates) order.push_back(candidate.decisions);
    order = task->search.rank(std::move(order));
    for (Candidate& candidate : candidates) {
      if (std::cmp_less(std::ranges::find(order, candidate.decisions) - order.begin(), wanted.at(task))) {
        chosen.push_back(std::move(candidate));
      } else {
        task->search.put_back(candidate.decisions);
      }
    }
  }
  return chosen;
}

}  // namespace treadle::tune
