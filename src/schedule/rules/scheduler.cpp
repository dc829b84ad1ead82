#include "schedule/rules/scheduler.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>

#include "schedule/site.h"
#include "support/arithmetic.h"

namespace treadle::schedule {
namespace {

// A Site can edit, but these questions only read.
ir::Kernel& readable(const Schedule& schedule) { return const_cast<ir::Kernel&>(schedule.kernel()); }

Names blocks_of(const ir::Body& body) {
  Names names;
  walk(body, [&](const ir::Statement& statement, const ir::Nest&) {
    if (const auto* block = statement.as<ir::Block>()) names.push_back(block->name);
  });
  return names;
}

}  // namespace

int64_t power_of_two_above(int64_t value) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(value)); }

int64_t divisor_up_to(int64_t value, int64_t limit) {
  int64_t divisor = std::clamp<int64_t>(limit, 1, value);
  while (value % divisor != 0) --divisor;
  return divisor;
}

Names operator+(Names a, const Names& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

ir::Definition Scheduler::definition(const Name& block) const {
  return find_definition(readable(schedule_), block, "schedule").second;
}

Axes Scheduler::axes(const Name& block) const {
  const ir::Definition found = definition(block);
  Axes axes;
  for (const ir::Loop& loop : found.spatial) axes.spatial.push_back(loop.name());
  if (!found.reduction.empty()) axes.reduction = found.reduction.back().name();
  return axes;
}

ir::Block Scheduler::block(const Name& name) const { return find_block(readable(schedule_), name).block(); }

int64_t Scheduler::extent(const Name& loop) const {
  return find_loop(readable(schedule_), loop).loop().extent->bounds.high;
}

Names Scheduler::root_blocks() const {
  Names names;
  for (const ir::Statement& statement : schedule_.kernel().body) {
    if (const auto found = as_definition(statement)) names.push_back(found->block.name);
  }
  return names;
}

Names Scheduler::blocks_in(const Name& loop) const {
  return blocks_of(find_loop(readable(schedule_), loop).loop().body);
}

std::set<Name> Scheduler::reads(const Name& name) const { return ir::buffers_read({block(name)}); }
std::set<Name> Scheduler::writes(const Name& name) const { return ir::buffers_written({block(name)}); }

Names Scheduler::readers(const Name& name) const {
  const std::set<Name> written = writes(name);
  Names all = blocks_of(schedule_.kernel().body);
  std::erase_if(all, [&](const Name& other) {
    return std::ranges::none_of(reads(other), [&](const Name& buffer) { return written.contains(buffer); });
  });
  return all;
}

bool Scheduler::writes_argument(const Name& name) const {
  return std::ranges::any_of(writes(name),
                             [&](const Name& buffer) { return schedule_.kernel().buffer(buffer).argument >= 0; });
}

int64_t Scheduler::lanes() const {
  // Without subgroups, lanes reduce through shared memory, each reading all the others.
  constexpr int64_t kEmulatedLanes = 8;
  if (!target.is_gpu()) return target.vector_lanes;
  return target.subgroup_size != 0 ? target.subgroup_size : kEmulatedLanes;
}

void Scheduler::unroll_if_short(const Name& loop, int64_t limit) const {
  const auto turns = as_integer(find_loop(readable(schedule_), loop).loop().extent);
  if (turns && *turns <= limit) schedule_.unroll({loop});
}

void Scheduler::pack_operands(const Name& block, const std::function<int64_t(const ir::Buffer&)>& lane_bytes) const {
  for (const Name& name : reads(block)) {
    const ir::Buffer buffer = schedule_.kernel().buffer(name);
    if (buffer.packable && buffer.layout.digits.empty()) schedule_.pack(name, block, lane_bytes(buffer));
  }
}

void Scheduler::to_lanes(const Name& loop, int64_t stride) const {
  if (extent(loop) == 1) {
    schedule_.unroll({loop});
  } else if (target.is_gpu()) {
    schedule_.bind(loop, stride);
  } else {
    schedule_.vectorize(loop);
  }
}

Name Scheduler::reduce_across_lanes(const Name& loop, int64_t stride) const {
  to_lanes(loop, stride);
  return schedule_.rfactor(loop)[0];
}

void Scheduler::spread(const Name& block, int64_t threads) const {
  if (target.is_gpu()) return spread_on_gpu(block, threads);
  const Axes loops = axes(block);
  if (loops.spatial.empty() && loops.reduction.empty()) return;
  const Name& inner = loops.reduction.empty() ? loops.spatial.back() : loops.reduction;
  const Names parts = schedule_.split(inner, {std::min(lanes(), power_of_two_above(extent(inner)))});
  unroll_if_short(parts[0], 2);
  if (loops.reduction.empty()) return to_lanes(parts[1]);
  reduce_across_lanes(parts[1]);
}

void Scheduler::spread_on_gpu(const Name& block, int64_t threads) const {
  constexpr int64_t kMaxUnroll = 8;
  const Axes loops = axes(block);
  const Name points = loops.spatial.empty() ? "" : schedule_.fuse(loops.spatial);
  const int64_t count = points.empty() ? 1 : extent(points);
  if (loops.reduction.empty()) {
    if (points.empty()) return;
    // Neighbours in one thread make one wide access.
    const int64_t run = std::gcd<int64_t>(count, count > threads * 4 ? 8 : 4);
    const Names parts = schedule_.split(points, {std::min(threads, power_of_two_above(count / run)), run});
    unroll_if_short(parts[0], kMaxUnroll);
    to_lanes(parts[1]);
    schedule_.unroll({parts[2]});
    return;
  }

  const int64_t length = extent(loops.reduction);
  const int64_t run = std::gcd<int64_t>(length, count * length > threads * 4 ? 8 : 4);
  const int64_t wanted =
      std::min(power_of_two_above(length / run), std::max(lanes(), threads / power_of_two_above(count)));
  const int64_t width = std::min(wanted, lanes());
  const int64_t teams = wanted / width;
  const Names parts = schedule_.split(loops.reduction, {teams, width, run});
  unroll_if_short(parts[0], kMaxUnroll);
  schedule_.unroll({parts[3]});
  if (teams == 1) {
    if (!points.empty()) {
      const Names rows = schedule_.split(points, {std::min(threads / width, power_of_two_above(count))});
      unroll_if_short(rows[0], kMaxUnroll);
      to_lanes(rows[1], width);
    }
    reduce_across_lanes(parts[2]);
    return;
  }
  // Each subgroup reduces its share, and then every thread adds up the few results for itself.
  const Names last = schedule_.rfactor(parts[1]);
  for (const Name& buffer : writes(block)) schedule_.set_scope(buffer, ir::Scope::kShared);
  to_lanes(parts[1], width);
  reduce_across_lanes(parts[2]);
  schedule_.unroll({last[1]});
  if (!points.empty()) unroll_if_short(points, kMaxUnroll);
  for (const Name& buffer : writes(last[0])) {
    if (count == 1 && schedule_.kernel().buffer(buffer).scope == ir::Scope::kShared)
      schedule_.set_scope(buffer, ir::Scope::kRegister);
  }
}

void Scheduler::stage_in_group(const Names& blocks, const Name& group_loop, int64_t threads) const {
  Names staged;
  for (const Name& block : std::views::reverse(blocks)) {
    const Names inside = blocks_in(group_loop);
    const auto is_inside = [&](const Name& reader) { return std::ranges::count(inside, reader) != 0; };
    if (std::ranges::none_of(readers(block), is_inside)) continue;
    staged.push_back(schedule_.compute_at(block, group_loop));
    for (const Name& buffer : writes(staged.back())) schedule_.set_scope(buffer, ir::Scope::kShared);
  }
  for (const Name& block : staged) spread(block, threads);
}

}  // namespace treadle::schedule
