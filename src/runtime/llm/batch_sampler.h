// Draws the tokens of a batch. A GPU waits while the host does that, so there the rows are spread over a few threads.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "runtime/drivers/cpu/thread_pool.h"
#include "runtime/llm/job.h"

namespace treadle::runtime {

class BatchSampler {
 public:
  explicit BatchSampler(const Model& model) : model_(model), samplers_(1) {}

  // Calls Job::draw for each.
  void draw(std::span<Job* const> jobs, const StepOutput& output);

 private:
  void start_threads();
  void take_turns(Sampler& sampler);

  const Model& model_;
  std::vector<Sampler> samplers_;  // one for each thread
  std::unique_ptr<cpu::ThreadPool> pool_;
  cpu::Launch launch_;

  std::span<Job* const> jobs_;
  StepOutput output_;
  std::atomic<size_t> next_ = 0;
};

}  // namespace treadle::runtime
