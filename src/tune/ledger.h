// Between a run of the tuner and the user's records.
#pragma once

#include "runtime/measure/batch.h"
#include "tune/records/database.h"
#include "tune/tuner.h"

namespace treadle::tune {

class Ledger {
 public:
  // With `is_carried`, a scope that has no device becomes that of the latest trial for its target.
  Ledger(records::Scope scope, bool is_carried);

  const records::Scope& scope() const { return scope_; }
  // Trials of this scope and size count as done. The best of any others are only tried first.
  void recall(Subject& subject) const;
  // Stores the results for single kernels, tells the searches, and counts them.
  void add_trials(Subject& subject, const measure::Batch& batch, const measure::Results& results, Outcome& outcome);
  // An incumbent that is not among them gives way to the default.
  void add_winners(const Subject& subject, const Winners& winners);

 private:
  records::Database database_;
  records::Scope scope_;
};

}  // namespace treadle::tune
