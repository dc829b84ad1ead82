// The work that is to get faster, as the steps that the engine would run for it.
#pragma once

#include <array>

#include "compiler/program.h"

namespace treadle::tune {

// As `bench` takes them.
struct Workload {
  int prefill = 0;
  int decode = 0;
  int depth = 0;
  int batch = 1;
};

inline constexpr std::array<const char*, 2> kPhases = {"prefill", "decode"};
using ByPhase = std::array<double, kPhases.size()>;

// A function of the model, at the size that it has halfway through its phase.
struct Step {
  const compiler::FusedGraph* graph = nullptr;
  int count = 1;
  int position = 0;
  int sequences = 1;
  ByPhase runs{};

  std::string name() const;
};

std::vector<Step> steps_of(const compiler::Program& model, const Workload& workload);

}  // namespace treadle::tune
