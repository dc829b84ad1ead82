// Guesses how the requests of a batch go on. A wrong guess costs only time.
#pragma once

#include <span>
#include <vector>

#include "runtime/llm/engine.h"
#include "runtime/llm/job.h"

namespace treadle::runtime {

class Guesser {
 public:
  // Throws if the options do not suit `target`.
  Guesser(const Speculation& options, const Model& target);

  // Sets the guesses of each job, with room in its sequence, and at most `rows` in all.
  void guess(std::span<Job* const> jobs, int rows);
  // After the job has drawn its tokens. Returns how many of its guesses were right.
  static int learn(Job& job);

 private:
  bool prepare_draft(Job& job, int& prefill_budget) const;
  void run_draft();

  Speculation options_;
  int vocabulary_;
  std::vector<Job*> drafting_;
  std::vector<Extension> extensions_;
};

}  // namespace treadle::runtime
