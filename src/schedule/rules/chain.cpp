// A group takes a few rows, preferring those that read the same operands, and makes one running pass. Where that
// gives few groups for a long pass, the pass is cut into parts, which a second launch combines.
#include "schedule/rules/chain.h"

#include <algorithm>
#include <numeric>

#include "ir/rewrite.h"
#include "schedule/rules/rules.h"
#include "support/arithmetic.h"

namespace treadle::schedule {
namespace {

bool has_softmax(const Scheduler& s, const Chain& chain) {
  return s.block(chain.peak).assignments[0].reducer == ir::Reducer::kMax && s.readers(chain.scores).size() == 3 &&
         !s.reads(chain.mixed).contains(s.block(chain.total).assignments[0].buffer) &&
         (chain.state_output.empty() ||
          (s.axes(chain.state_output).reduction.empty() &&
           same_extents(s.definition(chain.state_output).spatial, s.definition(chain.peak).spatial)));
}

// Whether the scores reach the second contraction only through a first factor that serves all columns.
bool has_plain_weights(const Scheduler& s, const Chain& chain) {
  const ir::Definition mixed = s.definition(chain.mixed);
  const std::vector<ir::Expr>& factors = mixed.block.assignments[0].value->args;
  const std::set<Name> scores = s.writes(chain.scores);
  return s.readers(chain.scores) == Names{chain.mixed} && mixed.block.assignments.size() == 1 &&
         !uses(factors[0], mixed.spatial.back().name()) &&
         std::ranges::none_of(loads_in(factors[1]), [&](const ir::Expr& load) { return scores.contains(load->name); });
}

std::optional<Chain> match_chain(const Scheduler& s) {
  const Names blocks = s.root_blocks();
  Chain chain;
  if (blocks.size() == 3) {
    chain = {.scores = blocks[0], .mixed = blocks[1], .output = blocks[2]};
  } else if (blocks.size() == 5 || blocks.size() == 6) {
    chain = {blocks[0], blocks[1], blocks[2], blocks[3], blocks.back(), blocks.size() == 6 ? blocks[4] : ""};
    if (!s.definition(chain.mixed).is_contraction()) std::swap(chain.total, chain.mixed);
  } else {
    return {};
  }
  const bool fits = s.definition(chain.scores).is_contraction() && s.definition(chain.mixed).is_contraction() &&
                    s.axes(chain.mixed).spatial.size() > 1 && s.axes(chain.output).reduction.empty() &&
                    same_extents(s.definition(chain.output).spatial, s.definition(chain.mixed).spatial) &&
                    (chain.peak.empty() ? has_plain_weights(s, chain) : has_softmax(s, chain));
  return fits ? std::optional(chain) : std::nullopt;
}

// How many turns of each row axis a group takes: only of those axes along which the second operand stays the same.
std::vector<int64_t> row_tile(const Scheduler& s, const Chain& chain, int64_t budget) {
  const ir::Definition mixed = s.definition(chain.mixed);

  std::vector<int64_t> tile(mixed.spatial.size() - 1, 1);
  for (size_t i = tile.size(); i-- > 0;) {
    const ir::Loop& axis = mixed.spatial[i];
    if (!rows_share_operands(s, chain, i)) continue;
    // Along many tokens, a tile that overhangs wastes little.
    const bool must_divide = as_integer(axis.extent) && (i > 0 || axis.extent->integer < 4 * budget);
    tile[i] = must_divide ? divisor_up_to(axis.extent->integer, budget) : std::min(budget, axis.extent->bounds.high);
    budget /= tile[i];
  }
  // A lone row converts each operand for one product, which costs a CPU more than to overhang, as 4 + 4 do 7 heads.
  // A GPU gains nothing from it, and loses in a batch.
  const size_t last = tile.size() - 1;
  const auto heads = as_integer(mixed.spatial[last].extent);
  if (!s.target.is_gpu() && heads && std::ranges::max(tile) == 1 && rows_share_operands(s, chain, last))
    tile[last] = ceil_div(*heads, ceil_div(*heads, budget));
  return tile;
}

Names rows_of(const Axes& axes, size_t count) {
  return {axes.spatial.begin(), axes.spatial.begin() + static_cast<ptrdiff_t>(count)};
}

class ChainRule {
 public:
  ChainRule(Scheduler& s, Chain chain) : s_(s), chain_(std::move(chain)), gpu_(s.target.is_gpu()) {
    const Axes output = s.axes(chain_.output);
    width_ = s.extent(output.spatial.back());
    depth_ = s.extent(s.axes(chain_.scores).reduction);
    rank_ = output.spatial.size() - 1;
    budget_ = s->choose("chain.rows", {1, 2, 4, 8, 16},
                        gpu_ ? rows_on_gpu() : s.target.vector_registers * 3 / 8 / std::ssize(s.writes(chain_.scores)));
    if (gpu_) {
      // Each row takes registers, which shorter steps and more lanes on a score give back.
      const std::vector<int64_t> rows = row_tile(s, chain_, budget_);
      crowded_ = std::accumulate(rows.begin(), rows.end(), int64_t{1}, std::multiplies()) > 2;
      threads_ = std::min<int64_t>(s.target.max_threads, s->choose("chain.threads", {64, 128, 256, 512}, 256));
      tile_ = s->choose("chain.tile", {32, 64, 128, 256},
                        threads_ / (crowded_ || s.extent(s.axes(chain_.mixed).reduction) < kLongPass ? 4 : 2));
      run_ = std::gcd<int64_t>(width_, 8);
      column_lanes_ = std::min(threads_, power_of_two_above(width_ / run_));
      position_lanes_ = std::min({threads_ / column_lanes_, s.lanes(), tile_});
    } else {
      // One page of the cache, which tuning finds fastest in both prefill and decode.
      tile_ = s->choose("chain.tile", {32, 64, 128}, 32);
      column_lanes_ = std::min(s.lanes(), power_of_two_above(width_));
    }
  }

  void apply() {
    const std::vector<int64_t> rows = row_tile(s_, chain_, budget_);
    const bool has_few_sequences = rows[0] == 1 && s_.extent(s_.axes(chain_.mixed).spatial[0]) <= 4;
    if (has_few_sequences &&
        cut_into_parts(s_, chain_, group_count(s_, chain_, rows), s_.target.compute_units * 3 / 2, tile_, kMostParts))
      ++rank_;
    std::map<Name, Axes> outputs;
    const Name group = make_groups(s_, chain_, row_tile(s_, chain_, budget_), outputs);
    const Names pass = s_->online(chain_.lead(), tile_);
    s_->compute_full_tile_at(chain_.scores, pass[0]);

    for (const Name& block : s_.blocks_in(group)) {
      const Axes axes = outputs.contains(block) ? outputs[block] : s_.axes(block);
      if (block == chain_.scores) {
        gpu_ ? scores_on_gpu(axes) : scores_on_cpu(axes);
      } else if (block == pass[1]) {
        weights(block, axes);
      } else if (axes.spatial.size() > rank_) {
        columns(block, axes);
      } else {
        row_state(axes);
      }
    }
    if (gpu_) s_->pipeline(pass[0], s_->choose("chain.ahead", {0, 1}, 0));
  }

 private:
  static constexpr int64_t kMostParts = 32;

  // Rows that share a group share its loads, but that is no gain while most of the device has no group.
  int64_t rows_on_gpu() const {
    const int64_t parts = s_.extent(s_.axes(chain_.mixed).reduction) < kLongPass ? 1 : kMostParts;
    int64_t rows = 4;
    while (rows > 1 && group_count(s_, chain_, row_tile(s_, chain_, rows)) * parts < s_.target.compute_units) rows /= 2;
    return rows;
  }

  // Every thread keeps every row's state.
  void row_state(const Axes& axes) {
    s_->unroll(axes.spatial);
    if (axes.reduction.empty()) return;
    const Names parts = s_->split(axes.reduction, {std::min(s_.lanes(), tile_)});
    s_->unroll({parts[0]});
    s_.reduce_across_lanes(parts[1]);
  }

  void weights(const Name& block, const Axes& axes) {
    s_->set_scope(block, ir::Scope::kShared);
    s_->unroll(rows_of(axes, rank_));
    const Names parts = s_->split(axes.spatial.back(), {std::min(gpu_ ? threads_ : s_.lanes(), tile_)});
    s_->unroll({parts[0]});
    s_.to_lanes(parts[1]);
  }

  // Blocks of the output's shape all give the same columns to the same lanes.
  void columns(const Name& block, const Axes& axes) {
    const Names rows = rows_of(axes, rank_);
    const Names d =
        gpu_ ? s_->split(axes.spatial.back(), {column_lanes_, run_})
             : s_->split(axes.spatial.back(), {std::min<int64_t>(2, ceil_div(width_, column_lanes_)), column_lanes_});
    const Name& lane = d[gpu_ ? 1 : 2];
    const Name& few = d[gpu_ ? 2 : 1];
    if (block == chain_.mixed && gpu_) {
      const Names j = s_->split(axes.reduction, {position_lanes_});
      s_->reorder(Names{d[0], lane, j[0], j[1]} + rows + Names{few});
      s_->unroll(rows + Names{d[0], few});
      s_.unroll_if_short(j[0], 16);
      s_->pad(block);
      s_.reduce_across_lanes(j[1]);
    } else {
      if (block == chain_.mixed) s_->reorder(Names{d[0], axes.reduction} + rows + Names{few, lane});
      s_->unroll(rows + Names{d[0], few});
    }
    s_.to_lanes(lane, position_lanes_);
  }

  void share_scores() {
    for (const Name& buffer : s_.writes(chain_.scores)) s_->set_scope(buffer, ir::Scope::kShared);
  }

  void scores_on_cpu(const Axes& axes) {
    share_scores();
    const Name store = s_->cache_write(chain_.scores);
    const Axes out = s_.axes(store);
    const Names j = s_->split(out.spatial.back(), {2, s_.lanes()});
    s_->reorder(Names{j[0]} + rows_of(out, rank_));
    s_->unroll(rows_of(out, rank_) + Names{j[1]});
    s_.to_lanes(j[2]);
    s_->compute_full_tile_at(chain_.scores, j[0]);
    const Names k = s_->split(axes.spatial.back(), {s_.lanes()});
    s_->reorder(Names{axes.reduction} + rows_of(axes, rank_) + k);
    s_->unroll(rows_of(axes, rank_) + Names{k[0]});
    s_.to_lanes(k[1]);
    s_.pack_operands(chain_.scores, [](const ir::Buffer& buffer) { return bits_of(buffer.type) / 8; });
  }

  void scores_on_gpu(const Axes& axes) {
    share_scores();
    const int64_t run = std::gcd<int64_t>(depth_, 8);
    const int64_t lanes = std::min({s_.lanes(), power_of_two_above(depth_ / run),
                                    s_->choose("chain.depth_lanes", {1, 2, 4, 8, 16}, crowded_ ? 16 : 4)});
    const Names rows = rows_of(axes, axes.spatial.size() - 1);
    const Names j = s_->split(axes.spatial.back(), {std::min(threads_ / lanes, tile_)});
    const Names d = s_->split(axes.reduction, {lanes, run});
    s_->reorder(Names{j[1], d[0], d[1], j[0]} + rows + Names{d[2]});
    s_->unroll(rows + Names{j[0], d[2]});
    s_.unroll_if_short(d[0], 4);
    s_.to_lanes(j[1], lanes);
    s_->pad(chain_.scores);
    s_.reduce_across_lanes(d[1]);
  }

  Scheduler& s_;
  Chain chain_;
  bool gpu_;
  int64_t width_ = 0;   // of the output
  int64_t depth_ = 0;   // of the first contraction
  size_t rank_ = 0;     // axes that name a row
  int64_t budget_ = 1;  // of rows in a group
  bool crowded_ = false;
  int64_t tile_ = 0;
  int64_t threads_ = 1;
  int64_t run_ = 1;
  int64_t column_lanes_ = 1;
  int64_t position_lanes_ = 1;
};

}  // namespace

bool is_long_chain(const Scheduler& s) {
  const auto chain = match_chain(s);
  if (!chain || s.extent(s.axes(chain->mixed).reduction) < kLongPass) return false;
  const auto is_cache = [&](const Name& buffer) { return s->kernel().buffer(buffer).packable; };
  return std::ranges::any_of(s.reads(chain->mixed), is_cache) ||
         (rows_share_operands(s, *chain, 0) && s.extent(s.axes(chain->mixed).spatial[0]) > 32);
}

bool schedule_chain(Scheduler& s) {
  auto chain = match_chain(s);
  if (chain && !schedule_streamed_chain(s, *chain) && !schedule_chain_on_matrix_cores(s, *chain))
    ChainRule(s, std::move(*chain)).apply();
  return chain.has_value();
}

}  // namespace treadle::schedule
