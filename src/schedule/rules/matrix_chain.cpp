// A chained contraction on matrix cores. Each subgroup takes a strip of rows, and keeps their scores, running state
// and sums in the lanes that the instruction gives them. All operands pass through shared memory.
#include <algorithm>
#include <numeric>

#include "schedule/rules/chain.h"
#include "schedule/rules/matrix_tiles.h"
#include "target/instructions.h"

namespace treadle::schedule {
namespace {

using Side = MatrixTiles::Side;

class MatrixChainRule {
 public:
  MatrixChainRule(Scheduler& s, const Chain& chain, const ir::MatrixInstruction& instruction)
      : s_(s),
        chain_(chain),
        instruction_(instruction),
        tiles_(s, instruction),
        width_(part_of(s.extent(s.axes(chain.output).spatial.back()), kWidest)),
        depth_(part_of(s.extent(s.axes(chain.scores).reduction), kWidest / 2)) {}

  bool fits() const {
    const auto is_half = [](const ir::Expr& factor) {
      return factor->op == ir::Op::kLoad && factor->stored == ir::Type::kF16;
    };
    const ir::Definition mixed = s_.definition(chain_.mixed);
    const ir::Expr second = mixed.block.assignments[0].value->args[1];
    const ir::Loop& row = mixed.spatial[0];
    const ir::Expr first = s_.block(chain_.scores).assignments[0].value;
    const Name scores_row = s_.axes(chain_.scores).spatial[0];
    return std::ranges::all_of(first->args, is_half) && uses(first->args[0], scores_row) &&
           !uses(first->args[1], scores_row) && is_half(second) && row.extent->bounds.high >= instruction_.m &&
           !uses(second, row.name()) && !uses(mixed.reduction[0].extent, row.name()) &&
           mixed.reduction[0].extent->bounds.high >= kTile && width_ % instruction_.n == 0 &&
           depth_ % instruction_.k == 0 && shared_bytes(1, kTile) <= s_.target.max_shared_bytes;
  }

  void apply() {
    const Axes output = s_.axes(chain_.output);
    const int64_t tile = s_->choose("chain.matrix_tile", {32, 64}, kTile);
    int64_t subgroups =
        std::min<int64_t>(s_->choose("chain.subgroups", {1, 2, 4, 8}, 4), s_.target.max_threads / instruction_.lanes);
    while (subgroups > 1 && (shared_bytes(subgroups, tile) > s_.target.max_shared_bytes ||
                             subgroups * instruction_.m > s_.extent(output.spatial[0]))) {
      subgroups /= 2;
    }
    threads_ = subgroups * instruction_.lanes;
    rows_ = {0, subgroups * instruction_.m, subgroups, instruction_.lanes};
    const Side positions = {1, tile};
    const Side columns = {1, width_};

    const Names t = s_->split(output.spatial[0], {rows_.size});
    const Names d = s_->split(output.spatial.back(), {width_});
    const Names outer = Names(output.spatial.begin() + 1, output.spatial.end() - 1) + Names{t[0], d[0]};
    s_->reorder(outer + Names{t[1], d[1]});
    const Name group = s_->fuse(outer);
    s_->parallel(group);
    const Name queries = s_->cache_operand(chain_.scores, 0, 0);
    for (const Name& block : {chain_.mixed, chain_.total, chain_.peak}) s_->compute_full_tile_at(block, group);
    const Names pass = s_->online(chain_.peak, tile);
    s_->compute_full_tile_at(chain_.scores, pass[0]);

    s_->pad(chain_.mixed);
    const Name keys = s_->cache_operand(chain_.scores, 0, 1);
    const Name weights = s_->cache_operand(chain_.mixed, 0, 0);
    const Name values = s_->cache_operand(chain_.mixed, 0, 1);

    const bool is_deep = s_.extent(s_.axes(chain_.scores).reduction) > depth_;
    const Name depth_step = multiply(chain_.scores, positions, depth_);
    s_->compute_full_tile_at(queries, is_deep ? depth_step : group);
    if (is_deep) {
      s_->compute_full_tile_at(keys, depth_step);
      s_->pipeline(depth_step, 1);
    } else {
      s_->unroll({depth_step});
    }
    share(queries, rows_, depth_);
    share(keys, positions, depth_);
    share(weights, rows_, tile);
    share(values, columns, tile, true);
    const size_t rank = output.spatial.size() - 1;
    for (const Name& block : s_.blocks_in(group)) {
      if (block == queries || block == keys) {
        tiles_.fill(block, 1, 8, threads_);
      } else if (block == values) {
        tiles_.fill(block, 8, instruction_.opaque ? 1 : 4, threads_);
      } else if (block == chain_.output) {
        tiles_.distribute(t[1], rows_);
        tiles_.distribute(d[1], columns);
      } else if (block == chain_.mixed) {
        s_->unroll({multiply(block, columns, tile)});
      } else if (block != chain_.scores) {
        const bool by_position = block == pass[1] || block == weights;
        distribute(block, by_position || s_.axes(block).spatial.size() == rank ? positions : columns);
      }
    }
    s_->pipeline(pass[0], s_->choose("chain.ahead", {0, 1}, 1));
  }

 private:
  static constexpr int64_t kTile = 32;
  // Wider outputs go to several groups, which each make the scores. Deeper scores take several steps.
  static constexpr int64_t kWidest = 128;

  static int64_t part_of(int64_t size, int64_t most) { return size <= kWidest ? size : std::gcd(size, most); }

  int64_t shared_bytes(int64_t subgroups, int64_t tile) const {
    const int64_t rows = subgroups * instruction_.m;
    const int64_t padding = instruction_.opaque ? 8 : 0;
    const int64_t exchange = instruction_.opaque ? rows * instruction_.n * 4 : 0;
    return 2 * ((rows + tile) * (depth_ + padding) + tile * (width_ + padding) + rows * (tile + padding)) + exchange;
  }

  void share(const Name& buffer, const Side& side, int64_t depth, bool k_first = false) const {
    s_->set_scope(buffer, ir::Scope::kShared);
    tiles_.lay_out(buffer, side, {depth}, k_first);
  }

  // Unrolls the block's loops of one turn, and returns the others: its rows, and perhaps a second axis.
  Names long_loops(const Axes& axes) const {
    Names single;
    Names others;
    for (const Name& loop : axes.spatial) (s_.extent(loop) == 1 ? single : others).push_back(loop);
    s_->reorder(single + others);
    s_->unroll(single);
    return others;
  }

  // Returns the loop over tiles of the depth.
  Name multiply(const Name& block, const Side& columns, int64_t depth) const {
    const Axes axes = s_.axes(block);
    const Names loops = long_loops(axes);
    return tiles_.multiply(loops[1], columns, loops[0], rows_, axes.reduction, {depth});
  }

  void distribute(const Name& block, const Side& second) const {
    const Axes axes = s_.axes(block);
    const Names loops = long_loops(axes);
    tiles_.distribute(loops[0], rows_);
    if (loops.size() > 1) tiles_.distribute(loops[1], second);
    if (axes.reduction.empty()) return;
    for (const Name& lanes : tiles_.distribute(axes.reduction, second)) s_->rfactor(lanes);
  }

  Scheduler& s_;
  const Chain& chain_;
  const ir::MatrixInstruction& instruction_;
  MatrixTiles tiles_;
  int64_t width_;  // of the output, in one group
  int64_t depth_;  // of the first contraction, in one step
  int64_t threads_ = 1;
  Side rows_;
};

}  // namespace

bool schedule_chain_on_matrix_cores(Scheduler& s, const Chain& chain) {
  const ir::MatrixInstruction* instruction = best_matrix_instruction(s.target, ir::Element::kF16);
  if (instruction == nullptr) return false;
  MatrixChainRule rule(s, chain, *instruction);
  if (!rule.fits()) return false;
  rule.apply();
  return true;
}

}  // namespace treadle::schedule
