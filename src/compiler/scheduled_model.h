// A model's kernels, scheduled for one target and agreed on the layouts of the tensors that they share.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/program.h"
#include "schedule/schedule.h"
#include "target/target.h"

namespace treadle::compiler {

// The decisions of tuned kernels, by kernel_digest.
using Winners = std::map<std::string, schedule::Decisions>;
// Whole schedules that stand in for the rules, by the same key.
using Traces = std::map<std::string, schedule::Trace>;
std::string kernel_digest(const relax::Call& call);

class ScheduledModel {
 public:
  // Equal calls share one.
  struct Distinct {
    const relax::Call* call = nullptr;
    schedule::Schedule schedule;
  };

  // The model must outlive it. `decisions` override the winners, and a winner that does not schedule is left out.
  ScheduledModel(const Program& model, const target::Target& target, const schedule::Decisions& decisions,
                 const Winners& winners = {}, const Traces& traces = {});

  // Gives the call's kernel another schedule, and the tensors the layouts that follow. If it throws, nothing has
  // changed.
  void reschedule(const relax::Call& call, const schedule::Decisions& decisions);
  const schedule::Schedule& schedule_of(const relax::Call& call) const;

  const std::vector<Distinct>& distinct() const { return distinct_; }
  // The layout of a tensor that is no temporary, and its offset in its storage.
  const ir::Buffer& placement(const std::string& tensor) const { return placements_.at(tensor); }
  // Equal for the calls whose kernels are equal.
  std::string key(const relax::Call& call) const;
  ir::Kernel kernel(const relax::Call& call) const;

 private:
  void place_tensors();
  void place(const ir::Graph& graph, const relax::Call& call);

  const Program* model_;
  target::Target target_;
  std::vector<Distinct> distinct_;
  std::map<std::string_view, size_t> by_signature_;
  std::map<std::string, ir::Buffer> placements_;
};

// As "name=value" pairs between commas. `source` names the text in errors.
schedule::Decisions parse_decisions(std::string_view text, std::string_view source);
std::string format_decisions(const schedule::Decisions& decisions);
// From TREADLE_SCHEDULE.
schedule::Decisions decisions_from_environment();

}  // namespace treadle::compiler
