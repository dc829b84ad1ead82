// From each kernel's measurements to a set of schedules that should be fastest together.
#pragma once

#include "tune/candidate.h"

namespace treadle::tune {

// With `relayout`, a kernel may change the layout of its weights, if it gains more than their other readers lose and
// those stay as fast as by default. An incumbent that has not been measured here stays. No winner holds a decision that
// changes nothing.
Winners select_winners(Subject& subject, bool relayout);

// What the selection still needs to have measured: leaders again and on long sequences, and other kernels with a
// leader's layout.
std::vector<Candidate> open_questions(Subject& subject);

}  // namespace treadle::tune
