// Contests of single kernels: each candidate against the default schedule.
#pragma once

#include "tune/batch_folder.h"
#include "tune/candidate.h"

namespace treadle::tune {

// Builds the candidates, and drops those that do not compile, spill, or give the code of another.
std::vector<measure::Contest> kernel_contests(Subject& subject, BatchFolder& folder,
                                              std::span<const Candidate> candidates, Pruned& pruned, const Stop& stop);

}  // namespace treadle::tune
