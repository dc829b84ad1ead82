// From a scheduled kernel to the per-lane kernels that back ends translate.
#pragma once

#include <vector>

#include "ir/kernel.h"
#include "target/target.h"

namespace treadle::lower {

struct Launch {
  ir::Kernel kernel;
  // For each of its arguments, which argument of the scheduled kernel to pass, or kWorkspace.
  std::vector<int> arguments;
};
inline constexpr int kWorkspace = -1;

struct Lowered {
  std::vector<Launch> launches;
  int64_t workspace_bytes = 0;  // for what one launch hands to a later one
};

Lowered lower(const ir::Kernel& scheduled, const target::Target& target);

}  // namespace treadle::lower
