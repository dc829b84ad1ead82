// A chained contraction on matrix cores. Scores, running state and sums stay in the lanes that the instruction gives
// them. A group's subgroups share the work in one of two ways:
//
//   by rows     Each takes a strip of rows. All operands pass through shared memory, but for the weights where the
//               instruction takes them in the lanes that hold the scores.
//   by columns  For few rows, or wide ones. Each takes some of the positions, and then some of the output's columns.
//               No two need the same part of a second operand, so those go straight to registers.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "ir/rewrite.h"
#include "schedule/padding.h"
#include "schedule/rules/chain.h"
#include "schedule/rules/matrix_tiles.h"
#include "schedule/rules/rules.h"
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
        depth_(s.extent(s.axes(chain_.scores).reduction)),
        twins_(std::ssize(s.block(chain_.scores).assignments)) {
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
    const Name row = s_.axes(chain_.scores).spatial[row_axis_];
    const auto suits = [&](const ir::Assignment& sum) {
      const std::vector<ir::Expr>& factors = sum.value->args;
      return is_stored_as(factors[0], is_bfloat() ? ir::Type::kBF16 : ir::Type::kF16) && is_narrow(factors[1]) &&
             uses(factors[0], row) && !uses(factors[1], row);
    };
    if (!std::ranges::all_of(s_.block(chain_.scores).assignments, suits) ||
        !is_narrow(mixed.block.assignments[0].value->args[1]) || !rows_share_operands(s_, chain_, row_axis_) ||
        mixed.reduction[0].extent->bounds.high < kTile || width_ % instruction_.n != 0 ||
        depth_ % instruction_.k != 0) {
      return false;
    }
    if (by_columns_)
      return s_.extent(row) >= kFewestRows && width_ <= 4 * kWidest &&
             instruction_.m * (twins_ * depth_ + 4 * kTile) * 2 <= s_.target.max_shared_bytes;
    // Groups that share a row would all store its state.
    if (!chain_.state_output.empty() && width_ < s_.extent(s_.axes(chain_.output).spatial.back())) return false;
    return row_axis_ == 0 && shared_bytes(1, kTile) <= s_.target.max_shared_bytes;
  }

  void apply() {
    by_columns_ ? share_out_columns() : share_out_rows();
    const int64_t tile = positions_.size;
    std::vector<int64_t> group_tile(s_.axes(chain_.output).spatial.size() - 1, 1);
    group_tile[row_axis_] = rows_.size;
    const bool is_batch = row_axis_ != 0 && width_ <= kWidest && has_counted_rows();
    const bool is_cut = row_axis_ != 0 && cut(group_count(s_, chain_, group_tile), is_batch);
    if (is_cut) group_tile.insert(group_tile.begin(), 1);
    const size_t rank = group_tile.size();
    if (!by_columns_) group_tile.push_back(width_);

    const Names queries = cache_operands(0);
    std::map<Name, Axes> outputs;
    const bool interleaved = !by_columns_ && has_rows_to_spare() && s_->choose("chain.interleave", {0, 1}, 1) == 1;
    const Name group = make_groups(s_, chain_, group_tile, outputs, interleaved);
    const Names pass = s_->online(chain_.lead(), tile);
    s_->compute_full_tile_at(chain_.scores, pass[0]);
    s_->pad(chain_.mixed);
    const Names keys = by_columns_ ? Names() : cache_operands(1);
    const Name weights = keeps_weights_ && !is_bfloat() ? "" : s_->cache_operand(chain_.mixed, 0, 0);
    const Name values = by_columns_ ? "" : s_->cache_operand(chain_.mixed, 0, 1);
    const bool is_deep = s_.extent(s_.axes(chain_.scores).reduction) > depth_;
    const Name depth_step = multiply(chain_.scores, positions_, depth_);
    for (const Name& block : queries) s_->compute_full_tile_at(block, is_deep ? depth_step : group);
    if (is_deep) {
      for (const Name& block : keys) s_->compute_full_tile_at(block, depth_step);
      s_->pipeline(depth_step, 1);
    } else {
      s_->unroll({depth_step});
    }
    for (const Name& block : queries) share(block, rows_, depth_);
    if (!keeps_weights_) share(weights, rows_, tile);
    for (const Name& block : keys) share(block, positions_, depth_);
    for (const Name& block : keeps_weights_ ? keys : Names()) deal_out_rows(block, positions_.run);
    if (!by_columns_) share(values, columns_, tile, true);

    for (const Name& block : s_.blocks_in(group)) {
      if (std::ranges::count(queries + keys, block) != 0) {
        tiles_.fill(block, 1, 8, threads_);
      } else if (block == values) {
        tiles_.fill(block, 8, instruction_.opaque ? 1 : 4, threads_);
      } else if (block == chain_.mixed) {
        s_->unroll({multiply(block, columns_, tile)});
      } else if (block != chain_.scores) {
        const Axes axes = outputs.contains(block) ? outputs[block] : s_.axes(block);
        const bool by_position = block == pass[1] || block == weights || axes.spatial.size() == rank;
        tiles_.distribute_block(long_loops(s_, axes), axes.reduction, rows_, by_position ? positions_ : columns_);
      }
    }
    // A step's operands are in registers twice over. A batch in parts gains more from sharing a unit among more groups.
    const bool has_room = !by_columns_ || (tile * (depth_ + width_) / threads_ <= 128 && instruction_.b.size() <= 8);
    s_->pipeline(pass[0], s_->choose("chain.ahead", {0, 1}, has_room && !(is_cut && is_batch) ? 1 : 0));
  }

 private:
  static constexpr int64_t kTile = 32;
  // By rows, wider outputs go to several groups, which each make the scores, and deeper scores take several steps.
  static constexpr int64_t kWidest = 128;
  static constexpr int64_t kFewestRows = 2;
  static constexpr double kManyRows = 1 << 22;

  static int64_t part_of(int64_t size, int64_t most) { return size <= kWidest ? size : std::gcd(size, most); }

  bool is_bfloat() const { return instruction_.element == ir::Element::kBF16; }

  // Whether it comes from f16 or from fewer bits, so that f16 loses little. Rounding to bf16 would lose too much.
  bool is_narrow(const ir::Expr& factor) const {
    if (is_bfloat()) return is_stored_as(factor, ir::Type::kBF16);
    return std::ranges::any_of(loads_in(factor), [](const ir::Expr& load) { return bits_of(load->stored) < 32; });
  }

  // One side of each of the scores' sums.
  Names cache_operands(int64_t side) const {
    Names blocks;
    for (int64_t sum = 0; sum < twins_; ++sum) blocks.push_back(s_->cache_operand(chain_.scores, sum, side));
    return blocks;
  }

  bool has_counted_rows() const { return is_counted(s_.definition(chain_.mixed).spatial[0]); }

  // A model's batch is often far from full, so it is cut as if it held few sequences. Parts cost a full one dearly.
  bool cut(int64_t groups, bool is_batch) {
    const int64_t sequences = is_batch ? s_.extent(s_.axes(chain_.mixed).spatial[0]) : 1;
    const int64_t each = groups / sequences;
    const int64_t most = sequences <= 4 ? 64 : each < 4 ? 16 : 8;
    const auto likely = static_cast<int64_t>(std::sqrt(sequences));
    return cut_into_parts(s_, chain_, likely * each, s_.target.compute_units * 3 / 2, positions_.size, most);
  }

  void share_out_rows() {
    keeps_weights_ =
        can_keep_weights() && s_->choose("chain.keep_weights", {0, 1}, has_rows_to_spare() || twins_ == 1 ? 1 : 0) == 1;
    const bool is_sparse = keeps_weights_ && !has_rows_to_spare();
    const int64_t usual_subgroups = is_sparse ? subgroups_of_one_wave() : 4;
    // With few groups on a unit, little hides a step's waits, so steps are long if enough threads share the copying.
    const bool steps_far = is_sparse && s_.extent(s_.axes(chain_.mixed).reduction) >= 2 * kTile &&
                           row_count() >= least_subgroups() * instruction_.m &&
                           shared_bytes(2, 2 * kTile) <= s_.target.max_shared_bytes;
    const int64_t tile = s_->choose("chain.matrix_tile", {32, 64}, steps_far ? 2 * kTile : kTile);
    int64_t subgroups = std::min<int64_t>(s_->choose("chain.subgroups", {1, 2, 4, 8}, usual_subgroups),
                                          s_.target.max_threads / instruction_.lanes);
    if (keeps_weights_) {
      // Two strips halve the reads of keys and values from shared memory, which bound the pass.
      strips_ = s_->choose("chain.row_strips", {1, 2}, twins_ == 1 && !is_sparse ? 2 : 1);
      if (shared_bytes(subgroups, tile) > s_.target.max_shared_bytes || subgroups * strip_rows() > row_count())
        strips_ = 1;
    }
    while (subgroups > 1 &&
           (shared_bytes(subgroups, tile) > s_.target.max_shared_bytes || subgroups * instruction_.m > row_count()))
      subgroups /= 2;
    threads_ = subgroups * instruction_.lanes;
    rows_ = {0, subgroups * strip_rows(), subgroups, instruction_.lanes};
    positions_ = {.dimension = 1, .size = tile, .run = keeps_weights_ ? kTile / instruction_.n : 1};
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

  // Whether a lane holds the same rows of the sums as of the first operand.
  bool can_keep_weights() const {
    const auto lanes_of_rows = [](const ir::Layout& layout) {
      std::vector<ir::Digit> digits = layout.digits;
      std::erase_if(digits, [](const ir::Digit& digit) { return digit.dimension != 0 || digit.thread_stride == 0; });
      return digits;
    };
    return !instruction_.opaque && lanes_of_rows(instruction_.a) == lanes_of_rows(instruction_.c);
  }

  double all_rows() const {
    double rows = 1;
    for (const Name& axis : s_.axes(chain_.scores).spatial | std::views::reverse | std::views::drop(1))
      rows *= static_cast<double>(s_.extent(axis));
    return rows;
  }

  // With fewer, larger groups would leave some of the device idle.
  bool has_rows_to_spare() const { return all_rows() >= kManyRows; }

  // Wide rows have more to copy, which more threads must share.
  int64_t least_subgroups() const { return width_ < kWidest ? 2 : 4; }

  // The least, if each unit then has one group at most. Wide rows lose much by a larger group, so there it is enough
  // that this holds for a function's shorter prompts.
  int64_t subgroups_of_one_wave() const {
    const int64_t least = least_subgroups();
    const double rows = all_rows() * (width_ == kWidest && has_counted_rows() ? 0.8 : 1);
    return rows <= static_cast<double>(least * instruction_.m * s_.target.compute_units) ? least : 2 * least;
  }

  // An instruction then takes every `run`-th row of the buffer, so those become neighbours.
  void deal_out_rows(const Name& name, int64_t run) const {
    const ir::Buffer& buffer = s_->kernel().buffer(name);
    std::vector<ir::Digit> digits = buffer.layout.digits;
    int row = 0;
    for (ir::Digit& digit : digits) {
      if (digit.dimension + 1 == std::ssize(buffer.shape)) continue;
      row = digit.dimension;
      digit.stride *= run;
      digit.extent = std::min(digit.extent, buffer.shape[row] / digit.stride);
    }
    digits.insert(digits.begin(), {row, 1, run});
    std::erase_if(digits, [](const ir::Digit& digit) { return digit.extent == 1; });
    s_->set_layout(name, {digits});
  }

  int64_t strip_rows() const { return strips_ * instruction_.m; }
  int64_t row_count() const { return s_.extent(s_.axes(chain_.output).spatial[row_axis_]); }

  // By rows.
  int64_t shared_bytes(int64_t subgroups, int64_t tile) const {
    const int64_t rows = subgroups * strip_rows();
    const int64_t padding = instruction_.opaque ? 8 : 0;
    const int64_t exchange = instruction_.opaque ? rows * instruction_.n * 4 : 0;
    const int64_t weights = keeps_weights_ ? 0 : rows * (tile + padding);
    return 2 * (twins_ * (rows + tile) * (depth_ + padding) + tile * (width_ + padding) + weights) + exchange;
  }

  void share(const Name& buffer, const Side& side, int64_t depth, bool k_first = false) const {
    s_->set_scope(buffer, ir::Scope::kShared);
    tiles_.lay_out(buffer, side, {depth}, k_first);
  }

  // Returns the loop over tiles of the depth.
  Name multiply(const Name& block, const Side& columns, int64_t depth) const {
    const Axes axes = s_.axes(block);
    const Names loops = long_loops(s_, axes);
    return tiles_.multiply(loops[1], columns, loops[0], rows_, axes.reduction, {depth});
  }

  Scheduler& s_;
  Chain chain_;
  const ir::MatrixInstruction& instruction_;
  MatrixTiles tiles_;
  int64_t width_;  // of the output, in one group
  int64_t depth_;  // of the first contraction, in one step
  int64_t twins_;  // sums in the scores' block
  int64_t threads_ = 1;
  size_t row_axis_ = 0;
  bool by_columns_ = false;
  bool keeps_weights_ = false;  // in registers
  int64_t strips_ = 1;          // by rows: instructions down a subgroup's rows
  Side rows_;
  Side positions_;
  Side columns_;
};

}  // namespace

bool schedule_chain_on_matrix_cores(Scheduler& s, const Chain& chain) {
  const ir::MatrixInstruction* instruction =
      best_matrix_instruction(s.target, element_of(s.block(chain.scores).assignments[0].value->args[0]));
  if (instruction == nullptr) return false;
  MatrixChainRule rule(s, chain, *instruction);
  if (!rule.fits() || s->choose("chain.matrices", {0, 1}, 1) == 0) return false;
  rule.apply();
  return true;
}

}  // namespace treadle::schedule
