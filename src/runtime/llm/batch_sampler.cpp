#include "runtime/llm/batch_sampler.h"

#include <algorithm>

#include "runtime/drivers/cpu/allowance.h"
#include "support/platform.h"

namespace treadle::runtime {
namespace {

constexpr int kMaxThreads = 8;

}  // namespace

void BatchSampler::start_threads() {
  const int threads = std::min(cpu::useful_threads(platform::allowed_processors()), kMaxThreads);
  samplers_.resize(threads);
  for (Sampler& sampler : samplers_) sampler.reserve(model_.config().vocabulary);
  launch_ = {.entry =
                 [](void* const* buffers, const int32_t*, int32_t group, int32_t, void*) {
                   auto& self = *static_cast<BatchSampler*>(buffers[0]);
                   self.take_turns(self.samplers_[group]);
                 },
             .buffers = {this},
             .groups = threads};
  pool_ = std::make_unique<cpu::ThreadPool>(threads);
}

void BatchSampler::take_turns(Sampler& sampler) {
  for (size_t i = next_++; i < jobs_.size(); i = next_++) jobs_[i]->draw(output_, sampler);
}

void BatchSampler::draw(std::span<Job* const> jobs, const StepOutput& output) {
  jobs_ = jobs;
  output_ = output;
  next_ = 0;
  // Beside a step on the CPU sampling takes no time, and more threads would compete with the device's own.
  if (jobs.size() == 1 || !output.has_logits() || model_.device().kind == DeviceKind::kCpu)
    return take_turns(samplers_[0]);
  if (!pool_) start_threads();
  pool_->run({&launch_, 1});
}

}  // namespace treadle::runtime
