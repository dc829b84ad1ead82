// Sizes prefill chunks by the time that earlier ones took. A GPU's driver resets the device when one submission runs
// for about two seconds, and nothing tells the device's speed in advance.
#pragma once

namespace treadle::runtime {

class ChunkPacer {
 public:
  static constexpr double kTargetSeconds = 0.5;

  explicit ChunkPacer(int max_chunk, double target_seconds = kTargetSeconds)
      : max_chunk_(max_chunk), target_seconds_(target_seconds) {}

  // The most tokens to run at once, from `position` on.
  int limit(int position) const;
  void observe(int position, int tokens, double seconds);

 private:
  static constexpr int kFirstChunk = 16;
  // Fewer tokens take no less time, since reading the weights is then all the work.
  static constexpr int kLeastChunk = 4;
  static constexpr int kMostGrowth = 8;
  // Up to this depth, attention is a small part of a token's cost.
  static constexpr int kShallowDepth = 2048;

  double affordable(int position) const;

  int max_chunk_;
  double target_seconds_;
  double tokens_ = kFirstChunk;  // that fit the target time
  int depth_ = kShallowDepth;    // up to which that is known
};

}  // namespace treadle::runtime
