#include "tune/select_winners.h"

#include <algorithm>
#include <numeric>

namespace treadle::tune {
namespace {

constexpr double kLeastGain = 0.005;
constexpr int kTrustedRuns = 3;
constexpr size_t kLeadersRetimed = 2;
constexpr size_t kLayoutsTried = 2;

// The default, if nothing surely beats it.
Leader best_in_place(const Task& task) {
  for (const Leader& leader : task.search.leaders()) {
    if (leader.layout.empty() && leader.bound < 1 - kLeastGain) return leader;
  }
  return {};
}

// The best of each of a few layouts, where it beats the best with the default layout.
std::vector<Leader> best_elsewhere(const Task& task) {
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
    const auto found = reader->under_layout.find({leader.layout, own.decisions});
    if (found == reader->under_layout.end()) return {};
    const double ratio =
        std::accumulate(found->second.begin(), found->second.end(), 0.0) / static_cast<double>(found->second.size());
    if (ratio > 1.01) return {};
    gain -= subject.share(*reader) * (ratio - own.ratio);
  }
  return gain;
}

}  // namespace

Winners select_winners(const Subject& subject, bool relayout) {
  Winners winners;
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
    if (!best.empty()) winners[task.digest] = best;
  }
  return winners;
}

std::vector<Candidate> open_questions(Subject& subject) {
  std::vector<Candidate> questions;
  for (Task& task : subject.tasks) {
    std::vector<Leader> leaders = task.search.leaders();
    std::ranges::stable_sort(leaders, {}, &Leader::ratio);
    leaders.resize(std::min(leaders.size(), kLeadersRetimed));
    leaders.push_back(best_in_place(task));
    std::set<Decisions> again;
    for (const Leader& leader : leaders) {
      if (leader.ratio < 1 - 2 * kLeastGain && leader.runs < kTrustedRuns) again.insert(leader.decisions);
    }
    for (const Decisions& decisions : again) questions.push_back({&task, decisions});

    for (const Leader& leader : best_elsewhere(task)) {
      for (const auto& [reader, call] : task.readers) {
        const Decisions own = best_in_place(*reader).decisions;
        if (!reader->under_layout.contains({leader.layout, own}))
          questions.push_back({reader, own, &task, leader.decisions, leader.layout, call});
      }
    }
  }
  return questions;
}

}  // namespace treadle::tune
