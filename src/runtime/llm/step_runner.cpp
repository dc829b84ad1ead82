#include "runtime/llm/step_runner.h"

#include <algorithm>

namespace treadle::runtime {
namespace {

constexpr size_t kEntryBytes = 4;  // of every mirrored buffer

}  // namespace

StepRunner::StepRunner(Device& device, const Executor& executor, const LanguageModel& model)
    : device_(device),
      executor_(executor),
      vocabulary_(model.vocabulary),
      tokens_(mirror("tokens", model.max_chunk)),
      positions_(mirror("positions", model.max_batch)),
      rows_(mirror("rows", model.max_batch)),
      logits_(mirror("logits", static_cast<size_t>(model.max_batch) * model.vocabulary)),
      best_(mirror("best", model.max_batch)) {}

StepRunner::Mirror StepRunner::mirror(std::string_view name, size_t entries) const {
  Buffer& buffer = executor_.working_buffer(name, entries * kEntryBytes);
  std::unique_ptr<Buffer> staging = device_.allocate(entries * kEntryBytes, Memory::kHost);
  const std::span host(reinterpret_cast<int32_t*>(staging->mapped().data()), entries);
  return {&buffer, std::move(staging), host};
}

std::unique_ptr<CommandList> StepRunner::record(const Step& step, std::vector<std::string>* timed) const {
  std::unique_ptr<CommandList> list = device_.record();
  // Inputs go up whole, since kernels may read past the count and must not find an earlier step's indices there.
  const auto upload = [&](const Mirror& input) {
    list->copy({input.staging.get()}, {input.device}, input.host.size_bytes());
  };
  const auto download = [&](const Mirror& output, size_t entries) {
    list->copy({output.device}, {output.staging.get()}, entries * kEntryBytes);
  };
  if (step.body != nullptr) {
    upload(tokens_);
    upload(positions_);
  }
  if (step.readback != Readback::kNothing) upload(rows_);
  if (timed != nullptr) list->timestamp();
  if (step.body != nullptr) executor_.record(*list, *step.body, step.count, timed);
  if (step.readback == Readback::kNothing) return list;

  executor_.record(*list, executor_.function("logits", step.rows), step.rows, timed);
  if (step.readback == Readback::kBest) {
    executor_.record(*list, executor_.function("argmax", step.rows), step.rows, timed);
    download(best_, step.rows);
  } else {
    download(logits_, static_cast<size_t>(step.rows) * vocabulary_);
  }
  return list;
}

CommandList& StepRunner::cached_list(const Step& step) {
  auto found = lists_.find(step);
  if (found == lists_.end()) {
    if (lists_.size() == kMaxLists) {
      lists_.erase(std::ranges::min_element(lists_, {}, [](const auto& entry) { return entry.second.last_use; }));
    }
    found = lists_.emplace(step, CachedList{record(step, nullptr)}).first;
  }
  found->second.last_use = ++uses_;
  return *found->second.list;
}

void StepRunner::run_profiled(const Step& step) {
  std::vector<std::string> entries;
  const std::unique_ptr<CommandList> list = record(step, &entries);
  list->run();
  const std::vector<double> times = list->timestamps();
  double earlier = 0;
  for (const KernelTime& kernel : *profile_) earlier += kernel.seconds;
  const auto runs = [&](const Launch& launch) { return launch.groups.evaluate(step.count) > 0; };
  const size_t in_body = step.body == nullptr ? 0 : std::ranges::count_if(step.body->launches, runs);
  for (size_t i = 0; i < entries.size(); ++i) {
    auto kernel = std::ranges::find(*profile_, entries[i], &KernelTime::entry);
    if (kernel == profile_->end()) kernel = profile_->insert(kernel, {.entry = entries[i]});
    ++kernel->launches;
    kernel->each.push_back({earlier + times.at(i), times.at(i + 1) - times.at(i), i < in_body ? step.count : step.rows,
                            positions_.host[0]});
    kernel->seconds += kernel->each.back().seconds;
  }
}

StepOutput StepRunner::run(const Step& step) {
  if (profile_ != nullptr) {
    run_profiled(step);
  } else {
    cached_list(step).run();
  }
  for (const Mirror* input : {&tokens_, &positions_, &rows_}) std::ranges::fill(input->host, 0);
  return {step.readback == Readback::kBest ? best_.host.data() : nullptr,
          step.readback == Readback::kLogits ? reinterpret_cast<const float*>(logits_.host.data()) : nullptr,
          vocabulary_};
}

}  // namespace treadle::runtime
