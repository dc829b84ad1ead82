// An evolutionary search of one kernel's decisions. It breeds many children of the best so far, and proposes those
// that the cost model likes or knows least about. Times are ratios to the default schedule's.
#pragma once

#include <optional>
#include <random>

#include "schedule/schedule.h"
#include "tune/cost_model.h"
#include "tune/experiment.h"

namespace treadle::tune {

using schedule::Decisions;

struct Leader {
  Decisions decisions;
  std::string layout;  // empty if the weights lie as by default
  double ratio = 1;
  double bound = 1;  // that the ratio is unlikely to exceed, given the noise
  int runs = 0;
};

class Search {
 public:
  // `defaults` are the choices of the default schedule.
  Search(const std::vector<schedule::Choice>& defaults, const Experiment& experiment);

  // A candidate's schedule may ask for decisions that the default's does not.
  void widen(const std::vector<schedule::Choice>& choices);
  // To be tried first: what won elsewhere.
  void suggest(const Decisions& decisions);
  // The same, if this kernel has all those decisions and values.
  void suggest_if_it_fits(const Decisions& decisions);
  // Fewer only if the space is nearly used up. None is proposed twice, unless it is put back.
  std::vector<Decisions> propose(size_t count);
  void put_back(const Decisions& decisions) { points_[decisions].proposed = false; }
  // Best first, now that set_estimate has been called for them.
  std::vector<Decisions> rank(std::vector<Decisions> proposals) const;

  void set_estimate(const Decisions& decisions, double ratio);
  void set_twin(const Decisions& decisions, const Decisions& same_code);
  void reject(const Decisions& decisions);
  void observe(const Decisions& decisions, const std::string& layout, double ratio);

  // All that were timed and never rejected, by their bound.
  std::vector<Leader> leaders() const;
  bool has_result(const Decisions& decisions) const;
  bool is_rejected(const Decisions& decisions) const;
  // 1 if it is not known.
  double ratio_of(const Decisions& decisions) const;
  // From 1 down to 0, as trials go by without a gain.
  double promise() const;

 private:
  struct Axis {
    std::vector<int64_t> candidates;
    int64_t usual = 0;
    std::map<int64_t, size_t> idle;  // how often each value has changed nothing
  };
  struct Point {
    std::vector<double> logarithms;  // of each measured ratio
    std::string layout;
    double prior = 0;
    std::optional<Decisions> twin;
    bool proposed = true;
    bool rejected = false;
  };

  bool is_new(const Decisions& decisions) const;
  std::optional<double> value_of(const Decisions& decisions) const;
  // What has a value, best first.
  std::vector<std::pair<double, Decisions>> population() const;
  std::vector<double> features_of(const Decisions& decisions) const;
  CostModel fit(bool with_priors) const;
  void set(Decisions& decisions, const std::string& name, int64_t value) const;
  Decisions draw();
  Decisions breed(const std::vector<std::pair<double, Decisions>>& parents);
  size_t below(size_t limit) { return random_() % limit; }

  Experiment experiment_;
  std::mt19937 random_;
  std::map<std::string, Axis> axes_;
  std::map<Decisions, Point> points_;
  std::vector<Decisions> suggested_;
  double best_ = 0;
  int since_gain_ = 0;
  int since_new_code_ = 0;
  bool used_up_ = false;
};

}  // namespace treadle::tune
