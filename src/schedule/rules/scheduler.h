// What the rules share: questions about the kernel, and ways to spread a block over a group's threads or lanes.
#pragma once

#include "ir/definition.h"
#include "schedule/schedule.h"
#include "target/target.h"

namespace treadle::schedule {

// The names of a block's own loops, before any of them is scheduled.
struct Axes {
  Names spatial;
  Name reduction;  // empty if there is none
};

class Scheduler {
 public:
  Scheduler(Schedule& schedule, const target::Target& target) : target(target), schedule_(schedule) {}
  Schedule* operator->() const { return &schedule_; }

  ir::Definition definition(const Name& block) const;
  Axes axes(const Name& block) const;
  ir::Block block(const Name& name) const;
  // The largest extent.
  int64_t extent(const Name& loop) const;
  // The blocks at the root that are not yet scheduled, in order.
  Names root_blocks() const;
  Names blocks_in(const Name& loop) const;
  std::set<Name> reads(const Name& block) const;
  std::set<Name> writes(const Name& block) const;
  Names readers(const Name& block) const;
  bool writes_argument(const Name& block) const;

  // The threads that may reduce together; on a CPU, a vector's lanes.
  int64_t lanes() const;
  void unroll_if_short(const Name& loop, int64_t limit) const;
  // Packs those of the block's operands whose layout is still open.
  void pack_operands(const Name& block, const std::function<int64_t(const ir::Buffer&)>& lane_bytes) const;
  // Gives the loop's turns to lanes: the threads `stride` apart, or a vector.
  void to_lanes(const Name& loop, int64_t stride = 1) const;
  // Gives each lane a partial result, and combines them at the end. Returns the combining block.
  Name reduce_across_lanes(const Name& loop, int64_t stride = 1) const;

  // Runs a block, which lies inside a group, on all its `threads`.
  void spread(const Name& block, int64_t threads) const;
  // Computes in each turn of the group loop, in shared memory, what it needs of `blocks`.
  void stage_in_group(const Names& blocks, const Name& group_loop, int64_t threads) const;

  const target::Target& target;

 private:
  void spread_on_gpu(const Name& block, int64_t threads) const;

  Schedule& schedule_;
};

int64_t power_of_two_above(int64_t value);
// The largest divisor of `value` that is at most `limit`.
int64_t divisor_up_to(int64_t value, int64_t limit);
Names operator+(Names a, const Names& b);

}  // namespace treadle::schedule
