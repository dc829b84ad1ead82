// Settings for studying the search, from TREADLE_SEARCH. docs/tuning.md describes them.
#pragma once

#include <cstdint>
#include <string>

#include "schedule/schedule.h"

namespace treadle::tune {

struct Experiment {
  bool random = false;  // draws candidates blindly
  // If not empty, the search starts from these decisions, and knows nothing of the default.
  schedule::Decisions start;
  int trials = INT32_MAX;
  int seed = 0;
  std::string kernel;  // searches only those whose names hold this
};

Experiment experiment_from_environment();

}  // namespace treadle::tune
