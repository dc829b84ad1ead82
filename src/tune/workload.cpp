#include "tune/workload.h"

#include <algorithm>

#include "support/error.h"

namespace treadle::tune {
namespace {

// As Executor::function.
const compiler::FusedGraph* graph_for(const compiler::Program& model, const std::string& name, int count, int length) {
  const auto limits = [](const compiler::FusedGraph& x) { return std::pair(x.graph.count->bounds.high, x.max_length); };
  const compiler::FusedGraph* best = nullptr;
  for (const compiler::FusedGraph& fused : model.graphs) {
    if (fused.graph.name != name || limits(fused).first < count || fused.max_length < length) continue;
    if (best == nullptr || limits(fused) < limits(*best)) best = &fused;
  }
  if (best == nullptr) fail(model.manifest.name, ": it has no function ", name, "; only language models can be tuned");
  return best;
}

}  // namespace

std::string Step::name() const { return cat(graph->graph.name, ' ', count, " at ", position); }

std::vector<Step> steps_of(const compiler::Program& model, const Workload& workload) {
  const runtime::LanguageModel& sizes = model.manifest.model;
  if (const int length = workload.depth + std::max(workload.prefill, workload.decode); length > sizes.max_context) {
    fail(model.manifest.name, ": the workload needs ", length, " tokens of context, and there are ", sizes.max_context,
         ". Lower --prefill, --decode or --depth.");
  }
  std::vector<Step> steps;
  const auto add = [&](size_t phase, const std::string& name, int count, int position, int sequences, double runs) {
    const Step step{graph_for(model, name, count, position + count / sequences), count, position, sequences};
    auto found = std::ranges::find(steps, step.name(), &Step::name);
    if (found == steps.end()) found = steps.insert(found, step);
    found->runs[phase] += runs;
  };
  if (workload.decode > 0) {
    const int count = std::min(workload.batch, sizes.max_batch);
    const double runs = static_cast<double>(workload.decode) * workload.batch / count;
    add(1, "decode", count, workload.depth + workload.decode / 2, count, runs);
    add(1, "logits", count, 0, count, runs);
  }
  if (workload.prefill > 0) {
    const int count = std::min(workload.prefill, sizes.max_chunk);
    add(0, "logits", 1, 0, 1, workload.batch);
    add(0, "prefill", count, workload.depth + (workload.prefill - count) / 2, 1,
        static_cast<double>(workload.prefill) * workload.batch / count);
  }
  return steps;
}

}  // namespace treadle::tune
