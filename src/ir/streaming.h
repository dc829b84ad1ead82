// An asynchronous matrix instruction may read both operands from shared memory. Then they need never pass through
// registers, and a pipelined loop *streams*: each turn copies the tiles of a later turn straight to shared memory,
// where its alternating buffers have a copy for each turn that is on its way or still in use.
#pragma once

#include <algorithm>

#include "ir/kernel.h"

namespace treadle::ir {

// Such an instruction finds each row in 128 bytes, whose pieces of 16 are swizzled by the row's number.
inline constexpr int64_t kStreamedDepth = 64;

inline bool reads_both_from_shared(const MatrixInstruction& instruction) {
  return instruction.is_asynchronous && instruction.a.digits.empty();
}

inline Layout streamed_layout(int rank, int64_t rows) {
  const int row = rank - 2;
  return {{{row, 8, rows / 8}, {row, 1, 8}, {row + 1, 8, 8}, {row + 1, 1, 8}}, 2, 1};
}

inline bool streams(const Kernel& kernel) { return std::ranges::any_of(kernel.instructions, reads_both_from_shared); }

// One for this turn, and one for the last, whose instructions may still run.
inline int64_t streamed_copies(int64_t turns_ahead) { return turns_ahead + 2; }

}  // namespace treadle::ir
