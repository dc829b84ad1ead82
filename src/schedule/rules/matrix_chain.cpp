// A chained contraction on matrix cores. Scores, running state and sums stay in the lanes that the instruction gives
// them. A group's subgroups share the work in one of two ways:
//
//   by rows     Each takes a strip of rows. All operands pass through shared memory.
//   by columns  For few rows, or wide ones. Each takes some of the positions, and then some of the output's columns.
//               No two need the same part of a second operand, so those go straight to registers.
#include <algorithm>
#include <numeric>

#include "ir/rewrite.h"
#include "schedule/rules/chain.h"
#include "schedule/rules/matrix_tiles.h"
#include "support/arithmetic.h"
#include "target/instructions.h"

namespace treadle::schedule {
namespace {

using Side = MatrixTiles::Side;

class MatrixChainRule {
 public:
  MatrixChainRule(Scheduler& s, Chain chain, const ir::MatrixInstruction& instruction)
      : s_(s),
        chain_(std::move(chain)),
        instruction_(instruction),
        tiles_(s, instruction),
        width_(s.extent(s.axes(chain_.output).spatial.back())),
        depth_(s.extent(s.axes(chain_.scores).reduction)) {
    const Names axes = s.axes(chain_.output).spatial;
    const bool has_many_rows = rows_share_operands(s, chain_, 0) && s.extent(axes[0]) >= instruction.m;
    row_axis_ = has_many_rows ? 0 : axes.size() - 2;
    by_columns_ = !instruction.opaque && (!has_many_rows || width_ > kWidest);
    if (by_columns_) return;
    width_ = part_of(width_, kWidest);
    depth_ = part_of(depth_, kWidest / 2);
  }

  bool fits() const {
    const ir::Definition mixed = s_.definition(chain_.mixed);
    const ir::Expr first = s_.block(chain_.scores).assignments[0].value;
    const Name row = s_.axes(chain_.scores).spatial[row_axis_];
    const ir::Expr& query = first->args[0];
    const bool are_halves = query->op == ir::Op::kLoad && query->stored == ir::Type::kF16 &&
                            is_narrow(first->args[1]) && is_narrow(mixed.block.assignments[0].value->args[1]);
    if (!are_halves || !uses(query, row) || uses(first->args[1], row) || !rows_share_operands(s_, chain_, row_axis_) ||
        mixed.reduction[0].extent->bounds.high < kTile || width_ % instruction_.n != 0 ||
        depth_ % instruction_.k != 0) {
      return false;
    }
    if (by_columns_)
      return s_.extent(row) >= kFewestRows && width_ <= 4 * kWidest &&
             instruction_.m * (depth_ + 4 * kTile) * 2 <= s_.target.max_shared_bytes;
    return row_axis_ == 0 && shared_bytes(1, kTile) <= s_.target.max_shared_bytes;
  }

  void apply() {
    by_columns_ ? share_out_columns() : share_out_rows();
    const int64_t tile = positions_.size;
    std::vector<int64_t> group_tile(s_.axes(chain_.output).spatial.size() - 1, 1);
    group_tile[row_axis_] = rows_.size;
    if (row_axis_ != 0 && cut_into_parts(s_, chain_, group_count(s_, chain_, group_tile), tile, 64))
      group_tile.insert(group_tile.begin(), 1);
    const size_t rank = group_tile.size();
    if (!by_columns_) group_tile.push_back(width_);

    const Name queries = s_->cache_operand(chain_.scores, 0, 0);
    std::map<Name, Axes> outputs;
    const Name group = make_groups(s_, chain_, group_tile, outputs);
    const Names pass = s_->online(chain_.peak, tile);
    s_->compute_full_tile_at(chain_.scores, pass[0]);
    s_->pad(chain_.mixed);
    const Name keys = by_columns_ ? "" : s_->cache_operand(chain_.scores, 0, 1);
    const Name weights = s_->cache_operand(chain_.mixed, 0, 0);
    const Name values = by_columns_ ? "" : s_->cache_operand(chain_.mixed, 0, 1);
    const bool is_deep = s_.extent(s_.axes(chain_.scores).reduction) > depth_;
    const Name depth_step = multiply(chain_.scores, positions_, depth_);
    s_->compute_full_tile_at(queries, is_deep ? depth_step : group);
    if (is_deep) {
      s_->compute_full_tile_at(keys, depth_step);
      s_->pipeline(depth_step, 1);
    } else {
      s_->unroll({depth_step});
    }
    share(queries, rows_, depth_);
    share(weights, rows_, tile);
    if (!by_columns_) {
      share(keys, positions_, depth_);
      share(values, columns_, tile, true);
    }

    for (const Name& block : s_.blocks_in(group)) {
      if (block == queries || block == keys) {
        tiles_.fill(block, 1, 8, threads_);
      } else if (block == values) {
        tiles_.fill(block, 8, instruction_.opaque ? 1 : 4, threads_);
      } else if (block == chain_.mixed) {
        s_->unroll({multiply(block, columns_, tile)});
      } else if (block != chain_.scores) {
        const Axes axes = outputs.contains(block) ? outputs[block] : s_.axes(block);
        const bool by_position = block == pass[1] || block == weights || axes.spatial.size() == rank;
        distribute(axes, by_position ? positions_ : columns_);
      }
    }
    // A step's operands are in registers twice over.
    const bool has_room = !by_columns_ || (tile * (depth_ + width_) / threads_ <= 128 && instruction_.b.size() <= 8);
    s_->pipeline(pass[0], s_->choose("chain.ahead", {0, 1}, has_room ? 1 : 0));
  }

 private:
  static constexpr int64_t kTile = 32;
  // By rows, wider outputs go to several groups, which each make the scores, and deeper scores take several steps.
  static constexpr int64_t kWidest = 128;
  static constexpr int64_t kFewestRows = 2;

  static int64_t part_of(int64_t size, int64_t most) { return size <= kWidest ? size : std::gcd(size, most); }

  // Whether it comes from f16 or from fewer bits, so that f16 loses little.
  static bool is_narrow(const ir::Expr& factor) {
    return std::ranges::any_of(loads_in(factor), [](const ir::Expr& load) { return bits_of(load->stored) < 32; });
  }

  void share_out_rows() {
    const int64_t tile = s_->choose("chain.matrix_tile", {32, 64}, kTile);
    int64_t subgroups =
        std::min<int64_t>(s_->choose("chain.subgroups", {1, 2, 4, 8}, 4), s_.target.max_threads / instruction_.lanes);
    while (subgroups > 1 &&
           (shared_bytes(subgroups, tile) > s_.target.max_shared_bytes || subgroups * instruction_.m > row_count()))
      subgroups /= 2;
    threads_ = subgroups * instruction_.lanes;
    rows_ = {0, subgroups * instruction_.m, subgroups, instruction_.lanes};
    positions_ = {1, tile};
    columns_ = {1, width_};
  }

  void share_out_columns() {
    const int64_t wanted = s_->choose("chain.subgroups", {1, 2, 4, 8, 16}, width_ > kWidest ? 8 : 4);
    const int64_t subgroups =
        std::gcd(std::min<int64_t>(wanted, s_.target.max_threads / instruction_.lanes), width_ / instruction_.n);
    threads_ = subgroups * instruction_.lanes;
    const int64_t tile = std::max(s_->choose("chain.matrix_tile", {32, 64, 128, 256}, 64), subgroups * instruction_.n);
    const int64_t strips =
        row_count() > instruction_.m ? s_->choose("chain.strips", {1, 2, 4}, instruction_.c.size() <= 4 ? 2 : 1) : 1;
    rows_ = {0, strips * instruction_.m};
    positions_ = {1, tile, subgroups, instruction_.lanes};
    columns_ = {1, width_, subgroups, instruction_.lanes, std::gcd<int64_t>(width_ / subgroups / instruction_.n, 8)};
  }

  int64_t row_count() const { return s_.extent(s_.axes(chain_.output).spatial[row_axis_]); }

  // By rows.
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

  void distribute(const Axes& axes, const Side& second) const {
    const Names loops = long_loops(axes);
    tiles_.distribute(loops[0], rows_);
    if (loops.size() > 1) tiles_.distribute(loops[1], second);
    if (axes.reduction.empty()) return;
    for (const Name& lanes : tiles_.distribute(axes.reduction, second)) s_->rfactor(lanes);
  }

  Scheduler& s_;
  Chain chain_;
  const ir::MatrixInstruction& instruction_;
  MatrixTiles tiles_;
  int64_t width_;  // of the output, in one group
  int64_t depth_;  // of the first contraction, in one step
  int64_t threads_ = 1;
  size_t row_axis_ = 0;
  bool by_columns_ = false;
  Side rows_;
  Side positions_;
  Side columns_;
};

}  // namespace

bool schedule_chain_on_matrix_cores(Scheduler& s, const Chain& chain) {
  const ir::MatrixInstruction* instruction = best_matrix_instruction(s.target, ir::Element::kF16);
  if (instruction == nullptr) return false;
  MatrixChainRule rule(s, chain, *instruction);
  if (!rule.fits() || s->choose("chain.matrices", {0, 1}, 1) == 0) return false;
  rule.apply();
  return true;
}

}  // namespace treadle::schedule
