#include "tune/search.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace treadle::tune {
namespace {

constexpr size_t kParents = 8;
constexpr size_t kChildren = 200;
constexpr size_t kMostSamples = 160;
// How much slower than the best a loser is says little, and would drown the differences among the rest.
constexpr double kWorstLoss = 0.5;
constexpr double kLeastGain = 0.015;
// After so many proposals in a row that were illegal or gave known code, the space counts as used up.
constexpr int kMostBarren = 60;

double mean_of(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

}  // namespace

Search::Search(const std::vector<schedule::Choice>& defaults, const Experiment& experiment)
    : experiment_(experiment), random_(experiment.seed) {
  widen(defaults);
  if (experiment.start.empty()) {
    points_[{}].logarithms = {0};
  } else {
    suggest(experiment.start);
  }
}

void Search::widen(const std::vector<schedule::Choice>& choices) {
  for (const schedule::Choice& choice : choices) {
    if (choice.candidates.size() > 1) axes_.try_emplace(choice.decision, choice.candidates, choice.value);
  }
}

void Search::suggest(const Decisions& decisions) {
  if (std::ranges::count(suggested_, decisions) == 0) suggested_.push_back(decisions);
}

void Search::suggest_if_it_fits(const Decisions& decisions) {
  const auto fits = [&](const auto& decision) {
    return axes_.contains(decision.first) &&
           std::ranges::count(axes_.at(decision.first).candidates, decision.second) != 0;
  };
  if (std::ranges::all_of(decisions, fits)) suggest(decisions);
}

bool Search::is_new(const Decisions& decisions) const {
  const auto found = points_.find(decisions);
  return found == points_.end() || !found->second.proposed;
}

bool Search::has_result(const Decisions& decisions) const { return value_of(decisions) || is_rejected(decisions); }

bool Search::is_rejected(const Decisions& decisions) const {
  return points_.contains(decisions) && points_.at(decisions).rejected;
}

double Search::ratio_of(const Decisions& decisions) const { return std::exp(value_of(decisions).value_or(0)); }

std::optional<double> Search::value_of(const Decisions& decisions) const {
  const auto found = points_.find(decisions);
  if (found == points_.end() || found->second.rejected) return {};
  if (found->second.twin) return value_of(*found->second.twin);
  return found->second.logarithms.empty() ? std::nullopt : std::optional(mean_of(found->second.logarithms));
}

std::vector<std::pair<double, Decisions>> Search::population() const {
  std::vector<std::pair<double, Decisions>> all;
  for (const auto& [decisions, point] : points_) {
    if (const auto value = value_of(decisions); value && !point.twin) all.emplace_back(*value, decisions);
  }
  std::ranges::sort(all);
  return all;
}

std::vector<double> Search::features_of(const Decisions& decisions) const {
  std::vector<double> features;
  for (const auto& [name, axis] : axes_) {
    const int64_t value = decisions.contains(name) ? decisions.at(name) : axis.usual;
    // Zero means "none", and lies a step below the least of the others.
    int64_t least = INT64_MAX;
    for (const int64_t candidate : axis.candidates) least = candidate > 0 ? std::min(least, candidate) : least;
    features.push_back(std::log2(static_cast<double>(value > 0 ? value : least)) - (value > 0 ? 0 : 1));
  }
  return features;
}

CostModel Search::fit(bool with_priors) const {
  const auto all = population();
  const double worst = (all.empty() ? 0 : all.front().first) + kWorstLoss;
  std::vector<CostModel::Sample> samples;
  for (const auto& [decisions, point] : points_) {
    const std::optional<double> value = point.rejected ? worst : value_of(decisions);
    if (value) samples.push_back({features_of(decisions), with_priors ? point.prior : 0, std::min(*value, worst)});
  }
  // The better half stays whole, and the rest is thinned evenly.
  std::ranges::stable_sort(samples, {}, &CostModel::Sample::value);
  if (samples.size() > kMostSamples) {
    constexpr size_t kHalf = kMostSamples / 2;
    for (size_t i = 0; i < kHalf; ++i)
      std::swap(samples[kHalf + i], samples[kHalf + i * (samples.size() - kHalf) / kHalf]);
    samples.resize(kMostSamples);
  }
  return CostModel(std::move(samples));
}

// What is left to the rules follows the other decisions, so a candidate says as little as it can.
void Search::set(Decisions& decisions, const std::string& name, int64_t value) const {
  if (experiment_.start.empty() && value == axes_.at(name).usual && decisions.erase(name) == 1) return;
  decisions[name] = value;
}

Decisions Search::draw() {
  Decisions decisions;
  for (const auto& [name, axis] : axes_) decisions[name] = axis.candidates[below(axis.candidates.size())];
  return decisions;
}

Decisions Search::breed(const std::vector<std::pair<double, Decisions>>& parents) {
  // Most of a space is far worse than the default, so leaps wait until its neighbourhood is known.
  if (parents.empty() && !experiment_.start.empty() && !is_rejected(experiment_.start))
    return breed({{0, experiment_.start}});
  if (parents.empty() || (parents.size() >= 2 * axes_.size() && below(16) == 0)) return draw();
  const auto pick = [&]() -> const Decisions& {
    return parents[below(below(std::min(parents.size(), kParents)) + 1)].second;
  };
  Decisions child = pick();
  const bool crosses = below(4) == 0;
  if (crosses) {
    for (const auto& [name, value] : pick()) {
      if (below(2) == 0) child[name] = value;
    }
  }
  for (size_t changes = below(below(3) + 1) + (crosses ? 0 : 1); changes > 0; --changes) {
    const auto& [name, axis] = *std::next(axes_.begin(), static_cast<ptrdiff_t>(below(axes_.size())));
    const int64_t value = axis.candidates[below(axis.candidates.size())];
    if (axis.idle.contains(value) && below(1 + 2 * axis.idle.at(value)) != 0) continue;
    if (child.contains(name) || value != axis.usual) set(child, name, value);
  }
  return child;
}

std::vector<Decisions> Search::propose(size_t count) {
  std::vector<Decisions> proposals;
  const auto take = [&](const Decisions& decisions) {
    if (proposals.size() == count || !is_new(decisions)) return;
    points_[decisions].proposed = true;
    proposals.push_back(decisions);
  };
  for (const Decisions& decisions : suggested_) take(decisions);

  const auto parents = population();
  std::set<Decisions> children;
  for (size_t tries = 0; !axes_.empty() && tries < kChildren * 8 && children.size() < kChildren; ++tries) {
    Decisions child = experiment_.random ? draw() : breed(parents);
    if (experiment_.random) take(child);
    if (is_new(child)) children.insert(std::move(child));
  }
  const CostModel model = fit(false);
  std::vector<std::pair<CostModel::Prediction, Decisions>> pool;
  for (const Decisions& child : children) pool.emplace_back(model.predict(features_of(child), 0), child);
  // Each pick has its own taste for risk, so that a batch is not all alike.
  while (proposals.size() < count && !pool.empty()) {
    const double daring = static_cast<double>(below(parents.size() < kParents ? 4 : 12)) / 10;
    const double spread = parents.size() < kParents ? 0.2 : 0.02;
    std::vector<double> scores;
    for (const auto& [guess, child] : pool) {
      scores.push_back(guess.mean - daring * guess.deviation + spread * static_cast<double>(below(100)) / 100);
    }
    const auto best = pool.begin() + (std::ranges::min_element(scores) - scores.begin());
    take(best->second);
    pool.erase(best);
  }
  used_up_ = proposals.empty() && count > 0;
  return proposals;
}

std::vector<Decisions> Search::rank(std::vector<Decisions> proposals) const {
  if (experiment_.random) return proposals;
  const CostModel model = fit(true);
  std::map<Decisions, double> scores;
  for (const Decisions& decisions : proposals) {
    const CostModel::Prediction guess = model.predict(features_of(decisions), points_.at(decisions).prior);
    scores[decisions] = std::ranges::count(suggested_, decisions) != 0 ? -INFINITY : guess.mean - guess.deviation / 2;
  }
  std::ranges::stable_sort(proposals, {}, [&](const Decisions& decisions) { return scores.at(decisions); });
  return proposals;
}

void Search::reject(const Decisions& decisions) {
  points_[decisions].rejected = true;
  ++since_new_code_;
}

void Search::set_estimate(const Decisions& decisions, double ratio) {
  since_new_code_ = 0;
  points_[decisions].prior = std::clamp(std::log(ratio), -kWorstLoss, kWorstLoss);
}

void Search::set_twin(const Decisions& decisions, const Decisions& same_code) {
  // A chain of twins must end.
  for (auto link = std::optional(same_code); link; link = points_[*link].twin) {
    if (*link == decisions) return;
  }
  points_[decisions].twin = same_code;
  ++since_new_code_;
  for (const auto& [name, value] : decisions) {
    const bool differs = !same_code.contains(name) || same_code.at(name) != value;
    if (differs && axes_.contains(name)) ++axes_.at(name).idle[value];
  }
  points_[decisions].prior = points_[same_code].prior;
}

void Search::observe(const Decisions& decisions, const std::string& layout, double ratio) {
  Point& point = points_[decisions];
  since_new_code_ = 0;
  point.proposed = true;
  point.layout = layout;
  point.logarithms.push_back(std::log(ratio));
  if (point.logarithms.size() > 1) return;
  since_gain_ = point.logarithms[0] < best_ - kLeastGain ? 0 : since_gain_ + 1;
  best_ = std::min(best_, point.logarithms[0]);
}

std::vector<Leader> Search::leaders() const {
  // From the candidates that were timed again, and a guess that counts as two of them.
  double squares = 2 * 0.02 * 0.02;
  double freedom = 2;
  for (const auto& [decisions, point] : points_) {
    for (const double value : point.logarithms) squares += std::pow(value - mean_of(point.logarithms), 2);
    freedom += std::max(static_cast<double>(point.logarithms.size()) - 1, 0.0);
  }
  std::vector<Leader> leaders;
  for (const auto& [value, decisions] : population()) {
    if (decisions.empty()) continue;
    const Point& point = points_.at(decisions);
    const int runs = static_cast<int>(point.logarithms.size());
    // The best of many first measurements is likely a lucky one.
    const double margin = std::sqrt(squares / freedom / runs) * (runs == 1 ? 2 : 1);
    leaders.push_back({decisions, point.layout, std::exp(value), std::exp(value + margin), runs});
  }
  std::ranges::stable_sort(leaders, {}, &Leader::bound);
  return leaders;
}

double Search::promise() const {
  if (used_up_ || axes_.empty() || since_new_code_ >= kMostBarren) return 0;
  return 1 / (1 + since_gain_ / (4.0 * static_cast<double>(axes_.size())));
}

}  // namespace treadle::tune
