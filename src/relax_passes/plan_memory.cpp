#include "relax_passes/plan_memory.h"

#include <algorithm>
#include <numeric>

#include "support/arithmetic.h"

namespace treadle::relax {

MemoryPlan plan_memory(const std::vector<Lifetime>& lifetimes) {
  // Largest first, each in the lowest gap that holds it.
  std::vector<size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return lifetimes[i].bytes; });

  MemoryPlan plan{.offsets = std::vector<int64_t>(lifetimes.size())};
  for (size_t placed = 0; placed < order.size(); ++placed) {
    const Lifetime& next = lifetimes[order[placed]];
    std::vector<std::pair<int64_t, int64_t>> taken;
    for (size_t i = 0; i < placed; ++i) {
      const Lifetime& other = lifetimes[order[i]];
      if (other.first > next.last || next.first > other.last) continue;
      taken.emplace_back(plan.offsets[order[i]], round_up(plan.offsets[order[i]] + other.bytes, 256));
    }
    std::ranges::sort(taken);
    int64_t offset = 0;
    for (const auto& [begin, end] : taken) {
      if (offset + next.bytes <= begin) break;
      offset = std::max(offset, end);
    }
    plan.offsets[order[placed]] = offset;
    plan.bytes = std::max(plan.bytes, offset + next.bytes);
  }
  return plan;
}

}  // namespace treadle::relax
