#include "tune/select_winners.h"

#include <algorithm>
#include <numeric>

#include "ir/print.h"
#include "schedule/rules/default_schedule.h"
#include "support/error.h"
#include "support/parallel.h"

namespace treadle::tune {
namespace {

constexpr double kLeastGain = 0.005;
// Elsewhere, against the default. Less than this is noise.
constexpr double kMostLoss = 0.02;
constexpr int kTrustedRuns = 3;
constexpr size_t kLeadersRetimed = 2;
constexpr size_t kLayoutsTried = 2;

// Nothing if it has not been measured.
std::optional<double> imposed_ratio(const Task& task, const std::string& imposed, const Decisions& decisions) {
  const auto found = task.imposed_ratios.find({imposed, decisions});
  if (found == task.imposed_ratios.end()) return {};
  return std::reduce(found->second.begin(), found->second.end()) / static_cast<double>(found->second.size());
}

// The default, if nothing surely beats it. With `hopeful`, one that is untried on long sequences may be best.
Leader best_in_place(const Task& task, bool hopeful = false) {
  for (const Leader& leader : task.search.leaders()) {
    const double far =
        task.far_position == 0 ? 1 : imposed_ratio(task, kFar, leader.decisions).value_or(hopeful ? 1 : INFINITY);
    if (leader.layout.empty() && leader.bound < 1 - kLeastGain && far <= 1 + kMostLoss) return leader;
  }
  return {};
}

// The best of each of a few layouts, where it beats the best with the default layout.
std::vector<Leader> best_elsewhere(const Task& task) {
  if (task.far_position != 0) return {};
  const double to_beat = best_in_place(task).bound - kLeastGain;
  std::vector<Leader> best;
  for (const Leader& leader : task.search.leaders()) {
    const bool is_first = !leader.layout.empty() && std::ranges::count(best, leader.layout, &Leader::layout) == 0;
    if (is_first && leader.bound < to_beat && best.size() < kLayoutsTried) best.push_back(leader);
  }
  return best;
}

// In shares of the workload, against keeping the layout. Nothing if a reader is unmeasured, or slower than untuned.
std::optional<double> gain_of(const Subject& subject, const Task& owner, const Leader& leader) {
  double gain = subject.share(owner) * (best_in_place(owner).ratio - leader.ratio);
  for (const auto& [reader, call] : owner.readers) {
    const Leader own = best_in_place(*reader);
    const double ratio = imposed_ratio(*reader, leader.layout, own.decisions).value_or(INFINITY);
    if (ratio > 1 + kMostLoss) return {};
    gain -= subject.share(*reader) * (ratio - own.ratio);
  }
  return gain;
}

// Empty if the decisions do not schedule.
std::string scheduled_text(const Subject& subject, const Task& task, const Decisions& decisions) {
  try {
    schedule::Schedule schedule(task.call->kernel, decisions);
    apply_default_schedule(schedule, subject.target);
    return to_string(schedule.kernel());
  } catch (const Error&) {
    return "";
  }
}

Decisions simplest(const Subject& subject, Task& task, const Decisions& decisions) {
  const std::string wanted = scheduled_text(subject, task, decisions);
  if (wanted.empty()) return {};
  Decisions kept = decisions;
  for (const auto& [name, value] : decisions) {
    kept.erase(name);
    if (scheduled_text(subject, task, kept) != wanted) kept[name] = value;
  }
  if (task.search.has_result(decisions) && !task.search.has_result(kept)) task.search.set_twin(kept, decisions);
  return kept;
}

}  // namespace

Winners select_winners(Subject& subject, bool relayout) {
  std::vector<Decisions> chosen;
  for (const Task& task : subject.tasks) {
    Decisions best = best_in_place(task).decisions;
    double most = 0;
    for (const Leader& leader : relayout ? best_elsewhere(task) : std::vector<Leader>()) {
      const double gain = gain_of(subject, task, leader).value_or(0);
      if (gain <= most) continue;
      most = gain;
      best = leader.decisions;
    }
    const auto incumbent = subject.incumbents.find(task.digest);
    if (incumbent != subject.incumbents.end() && !task.search.has_result(incumbent->second)) best = incumbent->second;
    chosen.push_back(best);
  }
  for_each_in_parallel(chosen.size(), [&](size_t i) {
    if (!chosen[i].empty()) chosen[i] = simplest(subject, subject.tasks[i], chosen[i]);
  });
  Winners winners;
  for (size_t i = 0; i < chosen.size(); ++i) {
    if (!chosen[i].empty()) winners[subject.tasks[i].digest] = chosen[i];
  }
  return winners;
}

std::vector<Candidate> open_questions(Subject& subject) {
  std::vector<Candidate> questions;
  for (Task& task : subject.tasks) {
    std::vector<Leader> leaders = task.search.leaders();
    std::ranges::stable_sort(leaders, {}, &Leader::ratio);
    leaders.resize(std::min(leaders.size(), kLeadersRetimed));
    leaders.push_back(best_in_place(task, true));
    if (const Decisions& best = leaders.back().decisions;
        task.far_position != 0 && !best.empty() && !imposed_ratio(task, kFar, best)) {
      questions.push_back({.task = &task, .decisions = best, .imposed = kFar});
    }
    std::set<Decisions> again;
    for (const Leader& leader : leaders) {
      if (leader.ratio < 1 - 2 * kLeastGain && leader.runs < kTrustedRuns) again.insert(leader.decisions);
    }
    for (const Decisions& decisions : again) questions.push_back({&task, decisions});

    for (const Leader& leader : best_elsewhere(task)) {
      for (const auto& [reader, call] : task.readers) {
        const Decisions own = best_in_place(*reader).decisions;
        if (!reader->imposed_ratios.contains({leader.layout, own}))
          questions.push_back({reader, own, &task, leader.decisions, leader.layout, call});
      }
    }
  }
  return questions;
}

}  // namespace treadle::tune
