// How both rules for chains share the work out among groups.
#include <algorithm>
#include <numeric>

#include "ir/rewrite.h"
#include "schedule/rules/chain.h"
#include "support/arithmetic.h"

namespace treadle::schedule {
namespace {

// A few lanes share the parts of a few neighbouring elements, so that all loads are in flight at once.
void combine_parts(Scheduler& s, const Chain& blocks, int64_t parts, bool are_narrow) {
  const Names loops = s.axes(blocks.output).spatial;
  const int64_t width = s.extent(loops.back());
  const int64_t run = std::gcd<int64_t>(width, are_narrow ? 8 : 4);
  constexpr int64_t kManyElements = 1 << 20;
  constexpr int64_t kFewElements = 2048;
  const int64_t elements = group_count(s, blocks, std::vector<int64_t>(loops.size(), 1));
  const int64_t fit = parts <= 4 && elements >= kManyElements ? 1 : elements < kFewElements ? 32 : 8;
  const int64_t lanes = std::min({parts, s.lanes(), s->choose("chain.part_lanes", {1, 4, 8, 16, 32}, fit)});
  const Names d = s->split(loops.back(), {std::min(128 / lanes, power_of_two_above(width / run)), run});
  Names outer(loops.begin(), loops.end() - 1);
  const int64_t threads = s.extent(d[1]) * lanes;
  const int64_t rows = are_narrow ? std::gcd(s.extent(outer.back()), 128 / threads) : 1;
  if (rows > 1) {
    const Names r = s->split(outer.back(), {rows});
    s->reorder({r[0], d[0], r[1]});
    s.to_lanes(r[1], threads);
    outer.back() = r[0];
  }
  s->parallel(s->fuse(outer + Names{d[0]}));
  s.to_lanes(d[1], lanes);
  s->unroll({d[2]});
  for (const Name& block : {blocks.mixed, blocks.total, blocks.peak}) s->compute_full_tile_at(block, d[1]);
  for (const Name& block : {blocks.mixed, blocks.total, blocks.peak}) {
    const Axes axes = s.axes(block);
    const Names k = s->split(axes.reduction, {lanes});
    s->unroll(axes.spatial + Names{k[0]});
    s.reduce_across_lanes(k[1]);
  }
}

}  // namespace

bool rows_share_operands(const Scheduler& s, const Chain& chain, size_t axis) {
  const ir::Definition mixed = s.definition(chain.mixed);
  const Name& name = mixed.spatial[axis].name();
  const ir::Expr& term = mixed.block.assignments[0].value;
  return !uses(mixed.reduction[0].extent, name) &&
         std::ranges::none_of(factors_of(chain.peak.empty() ? term->args[1] : term),
                              [&](const ir::Expr& factor) { return factor->op != ir::Op::kExp && uses(factor, name); });
}

int64_t group_count(const Scheduler& s, const Chain& chain, const std::vector<int64_t>& tile) {
  const Names axes = s.axes(chain.output).spatial;
  int64_t groups = 1;
  for (size_t i = 0; i < tile.size(); ++i) groups *= ceil_div(s.extent(axes[i]), tile[i]);
  return groups;
}

bool cut_into_parts(Scheduler& s, Chain& chain, int64_t groups, int64_t wanted, int64_t tile, int64_t most_parts,
                    ir::Type means) {
  if (!s.target.is_gpu() || s.extent(s.axes(chain.mixed).reduction) < kLongPass) return false;
  if (chain.peak.empty() || !chain.state_output.empty()) return false;
  const int64_t fit = std::min(power_of_two_above(ceil_div(wanted, groups)), most_parts);
  const int64_t parts = s->choose("chain.parts", {1, 2, 4, 8, 16, 32, 64, 128}, fit);
  if (parts == 1) return false;
  const Chain whole = chain;
  const Names shares = means == ir::Type::kF32 ? s->rfactor_online(chain.peak, parts, tile)
                                               : s->rfactor_online_as_means(chain.peak, parts, tile, means);
  const bool total_first = s.axes(shares[1]).spatial.size() < s.axes(shares[2]).spatial.size();
  chain = {whole.scores, shares[0], shares[total_first ? 1 : 2], shares[total_first ? 2 : 1], shares[4], shares[3]};
  combine_parts(s, whole, parts, means != ir::Type::kF32);
  return true;
}

Name make_groups(Scheduler& s, const Chain& chain, const std::vector<int64_t>& tile, std::map<Name, Axes>& outputs,
                 bool interleaved) {
  Name group;
  for (const Name& block : {chain.state_output, chain.output}) {
    if (block.empty()) continue;
    Names& inner = outputs[block].spatial = s.axes(block).spatial;
    Names outer;
    for (size_t i = 0; i < std::min(tile.size(), inner.size()); ++i) {
      const Names parts = s->split(inner[i], {tile[i]});
      // The first axis varies fastest, so that neighbouring groups read the same operands.
      // The state has no columns. Their one turn goes last, so that both blocks find a group's rows alike.
      const bool is_extra = !chain.state_output.empty() && block == chain.output && i + 1 == inner.size();
      outer.insert(is_extra || (interleaved && i > 1) ? outer.end() : outer.begin(), parts[0]);
      inner[i] = parts[1];
    }
    s->reorder(outer + inner);
    group = group.empty() ? s->fuse(outer) : s->merge(group, s->fuse(outer));
  }
  s->parallel(group);
  for (const Name& block : {chain.shared_total, chain.mixed, chain.total, chain.peak}) {
    if (!block.empty()) s->compute_full_tile_at(block, group);
  }
  return group;
}

Names long_loops(const Scheduler& s, const Axes& axes) {
  Names single;
  Names others;
  for (const Name& loop : axes.spatial) (s.extent(loop) == 1 ? single : others).push_back(loop);
  s->reorder(single + others);
  s->unroll(single);
  return others;
}

}  // namespace treadle::schedule
