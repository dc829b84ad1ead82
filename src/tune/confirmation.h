// The last word on winners: the workload's whole steps, untuned against tuned.
#pragma once

#include "tune/batch_folder.h"

namespace treadle::tune {

// A contest for each step, with an entry for each set of winners worth trying; none if there is no such set.
// Layers share weights where no cache can tell, and only some layers run if all would not fit in `seconds`.
std::vector<measure::Contest> step_contests(Subject& subject, BatchFolder& folder, double seconds, const Stop& stop);

struct Verdict {
  Winners winners;    // for a kernel that is not here, the default stands
  ByPhase untuned{};  // seconds
  ByPhase tuned{};
};

// The set that gains most and slows no phase. Nothing if too little was measured to replace the incumbents.
std::optional<Verdict> read_verdict(Subject& subject, const measure::Batch& batch, const measure::Results& results);

}  // namespace treadle::tune
