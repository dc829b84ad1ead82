#pragma once

#include <cstdint>
#include <vector>

namespace treadle::relax {

// Memory that is needed from step `first` to step `last`, both included.
struct Lifetime {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct MemoryPlan {
  std::vector<int64_t> offsets;  // multiples of 256
  int64_t bytes = 0;
};

// Places all in one arena, where only those whose lifetimes do not meet may overlap.
MemoryPlan plan_memory(const std::vector<Lifetime>& lifetimes);

}  // namespace treadle::relax
