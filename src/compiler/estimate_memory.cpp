#include "compiler/estimate_memory.h"

#include <algorithm>

#include "compiler/model.h"
#include "ir/walk.h"
#include "relax_passes/plan_memory.h"

namespace treadle::compiler {
namespace {

int64_t bytes_of(const ir::TensorInfo& tensor) {
  return ir::Buffer{.type = tensor.type, .shape = tensor.shape}.bytes();
}

// Of a kernel's own buffers, sums of products stay in registers, and the rest pass through memory.
int64_t scratch_bytes(const FusedGraph& fused) {
  std::map<std::string, relax::Lifetime> lifetimes;
  for (int step = 0; step < std::ssize(fused.calls); ++step) {
    const relax::Call& call = fused.calls[step];
    std::set<std::string> sums;
    for (const ir::Statement& statement : call.kernel.body) {
      if (as_definition(statement).value().is_contraction()) sums.merge(buffers_written(statement));
    }
    for (size_t i = 0; i < call.tensors.size(); ++i) {
      const ir::Buffer& buffer = call.kernel.buffers[i];
      if (fused.graph.tensors.at(call.tensors[i]).role != ir::Role::kTemporary) continue;
      if (buffer.argument < 0 && sums.contains(buffer.name)) continue;
      lifetimes.try_emplace(call.tensors[i], buffer.bytes(), step).first->second.last = step;
    }
  }
  std::vector<relax::Lifetime> listed;
  for (const auto& [name, lifetime] : lifetimes) listed.push_back(lifetime);
  return plan_memory(listed).bytes;
}

}  // namespace

MemoryEstimate estimate_memory(const import::Checkpoint& checkpoint, const Options& options) {
  const Model model(checkpoint, options, target::targets_named("cpu").back());
  // Only what a kernel uses is allocated.
  std::map<std::string, const ir::TensorInfo*> used;
  int64_t scratch = 0;
  for (const FusedGraph& fused : model.graphs) {
    scratch = std::max(scratch, scratch_bytes(fused));
    for (const relax::Call& call : fused.calls) {
      for (const std::string& name : call.tensors) {
        const ir::TensorInfo& tensor = fused.graph.tensors.at(name);
        if (tensor.role != ir::Role::kTemporary)
          used[tensor.role == ir::Role::kConstant ? tensor.storage : name] = &tensor;
      }
    }
  }
  runtime::MemoryNeeds needs{.working = static_cast<uint64_t>(scratch)};
  for (const auto& [name, tensor] : used) {
    if (tensor->role == ir::Role::kCache) {
      const uint64_t page = bytes_of(*tensor) / tensor->shape[0];
      needs.page += page;
      needs.largest_page_buffer = std::max(needs.largest_page_buffer, page);
    } else {
      (tensor->role == ir::Role::kWeight ? needs.weights : needs.working) += bytes_of(*tensor);
    }
  }
  return {model.manifest.model, needs};
}

}  // namespace treadle::compiler
