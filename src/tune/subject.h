// What is being tuned: a model's workload on one target, and what is known of each of its kernels.
#pragma once

#include "compiler/code_cache.h"
#include "compiler/count_work.h"
#include "compiler/scheduled_model.h"
#include "tune/records/record.h"
#include "tune/search.h"
#include "tune/workload.h"

namespace treadle::tune {

using compiler::Winners;

// In place of another kernel's layout, what a trial at Task::far_position has imposed on it.
inline constexpr const char* kFar = "far";

// One distinct kernel.
struct Task {
  const relax::Call* call = nullptr;  // the first
  const Step* step = nullptr;
  std::string digest;
  Search search;
  compiler::Work work;
  ByPhase calls{};
  // If the kernel also serves sequences far longer than the workload's, a winner must hold there too; else 0.
  int far_position = 0;
  double lowering_seconds = 0;   // of the default schedule, which tell how long its candidates take to build
  double modelled = 0;           // the default schedule's seconds, by the prior
  std::vector<double> measured;  // and by each trial
  // Ratios with a layout that another kernel chose, or with kFar; by that and this kernel's decisions.
  std::map<std::pair<std::string, Decisions>, std::vector<double>> imposed_ratios;
  // The other kernels that read its weights, each with a call that does.
  std::vector<std::pair<Task*, const relax::Call*>> readers;
  std::map<std::string, Decisions> by_code;  // the first candidate to give each digest of code

  // Measurements hold only for this.
  std::string size() const;
};

class Subject {
 public:
  // `incumbents` are the winners now in use. `cores` are those that will run the kernels.
  Subject(const compiler::Program& model, const target::Target& target, const Workload& workload,
          const Winners& incumbents, int cores, const Experiment& experiment);
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;

  // Null if the workload has no such kernel.
  Task* find(const std::string& digest);
  const Task& task_of(const relax::Call& call) const { return tasks[by_signature_.at(call.signature)]; }
  // Takes in a measurement of this device. One of another kernel or size is ignored.
  void learn(const records::Trial& trial);

  // Of the default schedule: measured, or else modelled and scaled as the measured kernels suggest.
  double seconds(const Task& task) const;
  double seconds(const Step& step) const;
  // Its share of each phase's time, averaged, since a short phase matters as much as a long one.
  double share(const Task& task) const;
  // How much other data a kernel must find between two uses of its weights, for the caches to be as cold as in real
  // use.
  double cold_bytes() const;

  const compiler::Program& model;
  const target::Target target;
  target::Target machine;  // the same, with the real number of cores
  const std::vector<Step> steps;
  Winners incumbents;  // of the workload's kernels
  // The workload's kernels have their default schedules here, and the others their winners, which may lay out weights.
  const compiler::ScheduledModel untuned;
  std::vector<Task> tasks;
  compiler::CodeCache cache;

 private:
  void find_readers();

  std::map<std::string_view, size_t> by_signature_;
};

}  // namespace treadle::tune
