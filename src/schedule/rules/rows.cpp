// Row reductions get a group for each row. Elementwise work is cut into equal runs.
#include <algorithm>

#include "schedule/rules/rules.h"

namespace treadle::schedule {
namespace {

void schedule_elementwise(Scheduler& s, const Name& block) {
  const ir::Definition definition = s.definition(block);
  const Axes loops = s.axes(block);
  if (loops.spatial.empty()) return;
  if (!definition.reduction.empty() || !as_integer(definition.spatial.back().extent)) {
    // Nothing is known to be long and regular, so each point goes by itself.
    s->parallel(loops.spatial[0]);
    return;
  }
  const Names outer(loops.spatial.begin(), loops.spatial.end() - 1);
  const int64_t width = power_of_two_above(s.extent(loops.spatial.back()));
  const int64_t lanes =
      std::min(width, s.target.is_gpu() ? s->choose("elementwise.threads", {64, 128}, 128) : s.lanes());
  const int64_t turns =
      s.target.is_gpu() ? 1 : std::min(width / lanes, s->choose("elementwise.vectors", {16, 64, 256}, 256));
  const Names parts = s->split(loops.spatial.back(), {turns, lanes});
  s->parallel(s->fuse(outer + Names{parts[0]}));
  s.to_lanes(parts[2]);
}

bool has_common_rows(const Scheduler& s, const Names& blocks) {
  const std::vector<ir::Loop> first = s.definition(blocks[0]).spatial;
  return std::ranges::all_of(blocks, [&](const Name& block) {
    const std::vector<ir::Loop> loops = s.definition(block).spatial;
    return !loops.empty() && !first.empty() && same(loops[0].extent, first[0].extent);
  });
}

}  // namespace

void schedule_rows(Scheduler& s, const Names& blocks) {
  const auto reduces = [&](const Name& block) { return !s.axes(block).reduction.empty(); };
  if (std::ranges::none_of(blocks, reduces) || !has_common_rows(s, blocks)) {
    for (const Name& block : blocks) blocks.size() == 1 ? schedule_elementwise(s, block) : schedule_rows(s, {block});
    return;
  }
  // Whatever leaves the rule's blocks is written by a copy at the end, so that the rest can stay in the group.
  Names results;
  Names stages;
  int64_t longest = 1;
  for (const Name& block : blocks) {
    const Names readers = s.readers(block);
    Names outside = readers;
    std::erase_if(outside, [&](const Name& reader) { return std::ranges::count(blocks, reader) != 0; });
    const Axes loops = s.axes(block);
    int64_t work = reduces(block) ? s.extent(loops.reduction) : 1;
    for (size_t i = 1; i < loops.spatial.size(); ++i) work *= s.extent(loops.spatial[i]);
    longest = std::max(longest, work);
    if (!reduces(block) && outside.size() == readers.size()) {
      results.push_back(block);
      continue;
    }
    if (s.writes_argument(block)) {
      const Name store = s->cache_write(block);
      if (outside.size() != readers.size()) {
        for (const Name& other : blocks) schedule_elementwise(s, other);
        return schedule_elementwise(s, store);
      }
      results.push_back(store);
    } else if (!outside.empty()) {
      for (const Name& buffer : s.writes(block)) {
        Names users = outside;
        std::erase_if(users, [&](const Name& reader) { return !s.reads(reader).contains(buffer); });
        if (!users.empty()) results.push_back(s->cache_read(buffer, users));
      }
    }
    stages.push_back(block);
  }

  const Names order = s.root_blocks();
  std::ranges::sort(results, {}, [&](const Name& block) { return std::ranges::find(order, block); });
  Name row;
  for (const Name& block : results) {
    const Name own = s.axes(block).spatial[0];
    row = row.empty() ? own : s->merge(row, own);
  }
  s->parallel(row);
  const int64_t fit = std::clamp<int64_t>(power_of_two_above(longest / 8), s.lanes(),
                                          std::max<int64_t>(s.target.max_threads, s.lanes()));
  const int64_t threads = s.target.is_gpu() ? s->choose("row.threads", {32, 64, 128, 256, 512, 1024}, fit) : 1;
  s.stage_in_group(stages, row, threads);
  for (const Name& block : results) s.spread(block, threads);
}

}  // namespace treadle::schedule
