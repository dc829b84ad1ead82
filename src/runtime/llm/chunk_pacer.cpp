#include "runtime/llm/chunk_pacer.h"

#include <algorithm>
#include <bit>

namespace treadle::runtime {

// A token's cost grows at most in proportion to its position.
double ChunkPacer::affordable(int position) const { return position > depth_ ? tokens_ * depth_ / position : tokens_; }

int ChunkPacer::limit(int position) const {
  const double tokens = std::max<double>(affordable(position), kLeastChunk);
  // Powers of two fill the kernels' tiles, and need few command lists.
  return tokens >= max_chunk_ ? max_chunk_ : static_cast<int>(std::bit_floor(static_cast<unsigned>(tokens)));
}

void ChunkPacer::observe(int position, int tokens, double seconds) {
  const double measured = tokens * target_seconds_ / std::max(seconds, target_seconds_ / kMostGrowth);
  // A quick chunk never lowers the limit: a short one is slow for each token, and says little about a long one.
  const double known = affordable(position);
  tokens_ = seconds > target_seconds_ ? std::min(known, measured) : std::max(known, measured);
  depth_ = std::max(position + tokens, kShallowDepth);
}

}  // namespace treadle::runtime
