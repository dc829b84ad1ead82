#include "relax_passes/remove_dead_code.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace treadle::relax {

void remove_dead_code(ir::Graph& graph) {
  std::set<std::string> used;
  std::vector<ir::Definition> live;
  for (ir::Definition& definition : std::views::reverse(graph.definitions)) {
    const bool needed = std::ranges::any_of(definition.block.assignments, [&](const ir::Assignment& assignment) {
      return graph.tensors.at(assignment.buffer).role != ir::Role::kTemporary || used.contains(assignment.buffer);
    });
    if (!needed) continue;
    for (const ir::Expr& load : definition.loads()) used.insert(load->name);
    for (const ir::Assignment& assignment : definition.block.assignments) used.insert(assignment.buffer);
    live.push_back(std::move(definition));
  }
  std::ranges::reverse(live);
  graph.definitions = std::move(live);
  std::erase_if(graph.tensors, [&](const auto& entry) { return !used.contains(entry.first); });
}

}  // namespace treadle::relax
