// A model's kernels, scheduled for one target and agreed on the layouts of the tensors that they share.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/model.h"
#include "schedule/schedule.h"
#include "target/target.h"

namespace treadle::compiler {

class ScheduledModel {
 public:
  // Equal calls share one.
  struct Distinct {
    const relax::Call* call = nullptr;
    schedule::Schedule schedule;
  };

  // The model must outlive it.
  ScheduledModel(const Model& model, const target::Target& target, const schedule::Decisions& decisions);

  const std::vector<Distinct>& distinct() const { return distinct_; }
  // The layout of a tensor that is no temporary, and its offset in its storage.
  const ir::Buffer& placement(const std::string& tensor) const { return placements_.at(tensor); }
  // Equal for the calls whose kernels are equal.
  std::string key(const relax::Call& call) const;
  ir::Kernel kernel(const relax::Call& call) const;

 private:
  void place(const ir::Graph& graph, const relax::Call& call);

  std::vector<Distinct> distinct_;
  std::map<std::string_view, size_t> by_signature_;
  std::map<std::string, ir::Buffer> placements_;
};

// From TREADLE_SCHEDULE, which holds "name=value" pairs between commas.
schedule::Decisions decisions_from_environment();

}  // namespace treadle::compiler
