// Checks and times the entries of one contest against its reference.
#pragma once

#include <functional>

#include "runtime/measure/arena.h"

namespace treadle::measure {

// Told how many seconds what follows may take before it counts as a hang.
using Watchdog = std::function<void(double)>;

class Judge {
 public:
  // Runs the reference.
  Judge(runtime::Device& device, const runtime::Package& package, const Contest& contest, Watchdog allow);

  // Has the driver compile these entries at once. What fails here fails again in judge().
  void prepare(const std::vector<int>& entries);
  // Without its place in the batch. Throws if the driver refuses the entry, or the device is lost.
  Result judge(int entry);

 private:
  LoadedLibrary& load(const std::string& file);
  std::pair<double, double> time_in_turns(runtime::CommandList& candidate);

  runtime::Device& device_;
  const runtime::Package& package_;
  const Contest& contest_;
  Watchdog allow_;
  std::map<std::string, LoadedLibrary> loaded_;
  Arena arena_;
  std::vector<std::string> expected_;  // of each output
  double once_ = 0;                    // the reference's seconds for one launch
  int launches_ = 1;
  std::unique_ptr<runtime::CommandList> reference_;
  std::string other_weights_;  // the latest that are not the reference's
};

}  // namespace treadle::measure
