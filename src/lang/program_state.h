// What stands behind a Program and its Schedules.
#pragma once

#include "lang/inside.h"

namespace treadle::lang {

class ProgramState {
 public:
  struct Kernel {
    const relax::Call* call = nullptr;
    std::optional<schedule::Schedule> own;  // if it has left the default
  };

  // The first target is the one that schedules are written for. `owner` is null unless that is a device's own.
  ProgramState(const GraphState& graph, std::vector<target::Target> targets, std::shared_ptr<Machine> owner);
  ProgramState(const ProgramState&) = delete;
  ProgramState& operator=(const ProgramState&) = delete;
  ~ProgramState();

  compiler::Program fused_for(const target::Target& target) const;
  compiler::Traces traces() const;
  // Whether the target has the instructions that the kernels' own steps name.
  bool suits(const target::Target& target) const;
  compiler::Winners winners(const target::Target& target) const;
  // For the first target.
  compiler::ScheduledModel scheduled() const;

  // The caller holds the machine's mutex, for as long as it uses the result.
  runtime::GraphModel& loaded_on(const std::shared_ptr<Machine>& machine);
  // After a change of schedule.
  void unload();

  const GraphState graph;
  const std::vector<target::Target> targets;
  const std::shared_ptr<Machine> owner;
  const compiler::Program program;  // for the first target
  std::vector<Kernel> kernels;

 private:
  std::mutex mutex_;  // of the map itself
  std::map<std::shared_ptr<Machine>, std::unique_ptr<runtime::GraphModel>> loaded_;
};

}  // namespace treadle::lang
