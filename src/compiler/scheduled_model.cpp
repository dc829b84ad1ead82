#include "compiler/scheduled_model.h"

#include <charconv>
#include <ranges>

#include "compiler/cache_root.h"
#include "compiler/pack_weight.h"
#include "import/environment.h"
#include "ir/print.h"
#include "schedule/rules/default_schedule.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "support/parallel.h"

namespace treadle::compiler {

namespace {

schedule::Schedule scheduled_with(const relax::Call& call, const schedule::Decisions& decisions,
                                  const target::Target& target) {
  schedule::Schedule schedule(call.kernel, decisions);
  try {
    apply_default_schedule(schedule, target);
  } catch (const Error& error) {
    fail("scheduling ", call.kernel.name, " for ", target.name, ": ", error.what());
  }
  return schedule;
}

}  // namespace

std::string kernel_digest(const relax::Call& call) { return digest(call.signature); }

ScheduledModel::ScheduledModel(const Program& model, const target::Target& target, const schedule::Decisions& decisions,
                               const Winners& winners, const Traces& traces)
    : model_(&model), target_(target) {
  for (const FusedGraph& fused : model.graphs) {
    for (const relax::Call& call : fused.calls) {
      if (by_signature_.try_emplace(call.signature, distinct_.size()).second) {
        distinct_.push_back({&call, schedule::Schedule(call.kernel, decisions)});
      }
    }
  }
  for_each_in_parallel(distinct_.size(), [&](size_t i) {
    const relax::Call& call = *distinct_[i].call;
    if (const auto trace = traces.find(kernel_digest(call)); trace != traces.end()) {
      distinct_[i].schedule.replay(trace->second);
      return;
    }
    if (const auto winner = winners.find(kernel_digest(call)); winner != winners.end()) {
      schedule::Decisions merged = decisions;
      merged.insert(winner->second.begin(), winner->second.end());
      try {
        distinct_[i].schedule = scheduled_with(call, merged, target);
        return;
      } catch (const Error&) {
        // The rules have changed since it won.
      }
    }
    distinct_[i].schedule = scheduled_with(call, decisions, target);
  });
  place_tensors();
}

void ScheduledModel::reschedule(const relax::Call& call, const schedule::Decisions& decisions) {
  Distinct& shared = distinct_[by_signature_.at(call.signature)];
  shared.schedule = scheduled_with(*shared.call, decisions, target_);
  place_tensors();
}

const schedule::Schedule& ScheduledModel::schedule_of(const relax::Call& call) const {
  return distinct_[by_signature_.at(call.signature)].schedule;
}

void ScheduledModel::place_tensors() {
  placements_.clear();
  for (const FusedGraph& fused : model_->graphs) {
    for (const relax::Call& call : fused.calls) place(fused.graph, call);
  }
  for (const auto& [name, used] : model_->used_weights) {
    const ops::Weight& weight = used.weight;
    int64_t offset = 0;
    for (const ops::Field& field : weight.format->fields) {
      ir::Buffer& plane = placements_.at(weight.plane_name(field));
      if (weight.matrices != 0) separate_matrices(plane);
      plane.byte_offset = offset;
      offset += round_up(plane.bytes(), 256);
    }
  }
}

// The first kernel that asks for a layout gets it.
void ScheduledModel::place(const ir::Graph& graph, const relax::Call& call) {
  const Distinct& shared = distinct_[by_signature_.at(call.signature)];
  for (size_t i = 0; i < call.tensors.size(); ++i) {
    if (graph.tensors.at(call.tensors[i]).role == ir::Role::kTemporary) continue;
    ir::Buffer& placed = placements_[call.tensors[i]];
    if (placed.layout.digits.empty()) placed = shared.schedule.kernel().buffer(shared.call->kernel.buffers[i].name);
  }
}

std::string ScheduledModel::key(const relax::Call& call) const {
  std::string key = cat(by_signature_.at(call.signature));
  for (size_t i = 0; i < call.tensors.size(); ++i) {
    if (!call.kernel.buffers[i].packable) continue;
    key += cat(' ', to_string(placement(call.tensors[i]).layout), '@', placement(call.tensors[i]).byte_offset);
  }
  return key;
}

ir::Kernel ScheduledModel::kernel(const relax::Call& call) const {
  const Distinct& shared = distinct_[by_signature_.at(call.signature)];
  ir::Kernel kernel = shared.schedule.kernel();
  for (size_t i = 0; i < call.tensors.size(); ++i) {
    if (!call.kernel.buffers[i].packable) continue;
    ir::Buffer& buffer = kernel.buffer(shared.call->kernel.buffers[i].name);
    buffer.layout = placement(call.tensors[i]).layout;
    buffer.byte_offset = placement(call.tensors[i]).byte_offset;
  }
  return kernel;
}

schedule::Decisions parse_decisions(std::string_view text, std::string_view source) {
  schedule::Decisions decisions;
  for (const auto piece : std::views::split(text, ',')) {
    const std::string_view pair(piece.begin(), piece.end());
    const size_t sign = pair.find('=');
    int64_t& value = decisions[std::string(pair.substr(0, sign))];
    const auto [end, error] = std::from_chars(pair.begin() + (sign + 1), pair.end(), value);
    if (sign == std::string_view::npos || error != std::errc() || end != pair.end()) {
      fail(source, ": '", pair, "' is not a name, '=' and a whole number");
    }
  }
  return decisions;
}

std::string format_decisions(const schedule::Decisions& decisions) {
  std::vector<std::string> pairs;
  for (const auto& [decision, value] : decisions) pairs.push_back(cat(decision, '=', value));
  return join(pairs, ",");
}

schedule::Decisions decisions_from_environment() {
  return parse_decisions(import::first_variable({"TREADLE_SCHEDULE"}), "TREADLE_SCHEDULE");
}

}  // namespace treadle::compiler
