// The constants are in microseconds, and fit 2,500 timings on an H200, half of them within 7%. A group mostly waits for
// its next step, so the best plan tends to fill the device with exactly one wave of groups.
#include "schedule/rules/matrix_plan.h"

#include <algorithm>
#include <cmath>

#include "schedule/rules/scheduler.h"
#include "support/arithmetic.h"

namespace treadle::schedule {
namespace {

// As the table of targets describes that GPU.
constexpr double kFittedUnits = 132;
constexpr double kFittedBytes = 3350e9;
constexpr double kFittedRate = 989e12;

constexpr int64_t kLaneRegisters = 255;
constexpr int64_t kShortestPart = 64;

class Estimate {
 public:
  Estimate(const MatrixWork& work, const MatrixPlan& plan, const target::Target& target)
      : work_(work),
        plan_(plan),
        target_(target),
        lanes_(work.instruction->lanes),
        threads_(lanes_ * plan.row_subgroups * plan.token_subgroups) {}

  double microseconds(int64_t tokens) const {
    const int64_t tile_rows = plan_.rows * plan_.row_subgroups;
    const int64_t tile_tokens = plan_.tokens * plan_.token_subgroups;
    double groups = 0;
    double rows = 0;
    for (const MatrixWork::Matrix& matrix : work_.matrices) {
      groups += real(matrix.batch) * real(ceil_div(matrix.rows, tile_rows));
      rows += real(matrix.batch) * real(matrix.rows);
    }
    const double for_unit =
        std::ceil(groups * real(ceil_div(tokens, tile_tokens) * plan_.parts) / target_.compute_units);
    const int64_t room = kGroupRegisters * (lanes_ == 64 ? 2 : 1);
    const int64_t resident = std::max<int64_t>(room / threads_ / std::min(registers(), kLaneRegisters), 1);
    const double terms = real(terms_of_part(work_.depth, plan_.step, plan_.parts));

    const bool is_asynchronous = work_.instruction->is_asynchronous;
    const double spills = 1 + 0.02 * real(std::max<int64_t>(registers() - kLaneRegisters, 0));
    const double step = spills * (0.68 + (is_asynchronous ? 6.2e-5 : 2.3e-5) * real(sums_in_lane() * plan_.step) +
                                  1.2e-4 * real(weights_in_lane() * work_.weight_bits));
    // Nothing hides the start and the end of a group that has its unit to itself.
    const double alone = resident == 1 ? 0.02 * real(sums_in_lane()) : 0;
    const double waiting = std::ceil(for_unit / real(resident)) * (terms / real(plan_.step) * step + alone);

    const double for_row = 3e-6 + (is_asynchronous ? 7.6e-8 : 6.5e-7) * real(tile_tokens);
    const double working = slower_unit() * for_unit * terms * (real(tile_rows) * for_row + 2.3e-5 * real(tile_tokens));

    const double reading = 3.8e-8 * slower_memory() * rows * real(work_.depth * work_.weight_bits);
    const double launch = target_.has("early-start") ? 1 : 2.7;
    const double for_part = 0.014 + 1.7e-6 * slower_memory() * real(tokens) * rows;
    const double adding = plan_.parts == 1 ? 0 : launch + real(plan_.parts) * for_part;
    return std::hypot(waiting, working, reading) + adding;
  }

 private:
  static double real(int64_t value) { return static_cast<double>(value); }

  double slower_unit() const {
    const double rate = target_.matrix_operations_per_second / target_.compute_units;
    return rate == 0 ? 1 : kFittedRate / kFittedUnits / rate;
  }

  double slower_memory() const {
    return target_.bytes_per_second == 0 ? kFittedUnits / target_.compute_units
                                         : kFittedBytes / target_.bytes_per_second;
  }

  int64_t sums_in_lane() const { return plan_.rows * plan_.tokens / lanes_; }

  int64_t weights_in_lane() const { return plan_.rows * plan_.step / lanes_; }

  // A step's weights are there twice as they are stored, and once more as f16.
  int64_t registers() const {
    const int64_t sixteenths = work_.instruction->is_asynchronous ? 10 : 4 + work_.weight_bits;
    const int64_t decoded = work_.weight_bits < 16 && !work_.is_factored ? weights_in_lane() * sixteenths / 16 : 0;
    const int64_t copied = plan_.tokens * plan_.token_subgroups * plan_.step / threads_ / 2;
    return 24 + sums_in_lane() * (work_.is_factored ? 2 : 1) + weights_in_lane() * work_.weight_bits / 16 + decoded +
           copied;
  }

  const MatrixWork& work_;
  const MatrixPlan& plan_;
  const target::Target& target_;
  int64_t lanes_;
  int64_t threads_;
};

double expected_time(const MatrixWork& work, const MatrixPlan& plan, const target::Target& target) {
  const Estimate estimate(work, plan, target);
  // Whole waves overstate what parts gain.
  const double doubt = plan.parts > 1 ? 1.04 : 1;
  if (!work.is_counted) return doubt * estimate.microseconds(work.tokens);
  // Far fewer tokens go to a shorter function, and a long prompt fills the largest.
  const int64_t fewer = work.tokens - std::min<int64_t>(work.tokens * 3 / 8, 96);
  const double weight_of_full = std::max(static_cast<double>(work.tokens) / 256, 1.0);
  return doubt * (weight_of_full * estimate.microseconds(work.tokens) + estimate.microseconds(fewer));
}

// An opaque instruction's weights pass through shared memory, where two subgroups can share them.
int64_t token_subgroups_for(const MatrixWork& work, int64_t own_tokens) {
  return work.instruction->opaque && work.tokens > own_tokens ? 2 : 1;
}

// Those that suit the instruction, each with one part. Of two that take equally long, the earlier is better.
std::vector<MatrixPlan> tiles_for(const MatrixWork& work) {
  const ir::MatrixInstruction& instruction = *work.instruction;
  const int64_t least_rows = std::max(instruction.m, instruction.n) * power_of_two_above(work.sums);
  std::vector<MatrixPlan> tiles;
  const auto add = [&](MatrixPlan tile) {
    tile.token_subgroups = token_subgroups_for(work, tile.tokens);
    const bool is_needed = tile.tokens == 16 ? work.tokens <= 32 : tile.tokens <= power_of_two_above(work.tokens);
    if (is_needed && work.depth % tile.step == 0) tiles.push_back(tile);
  };
  const int64_t rows = std::max<int64_t>(least_rows, 32);
  for (const int64_t tokens : {64, 32, 16}) {
    if (!instruction.is_asynchronous) {
      add({tokens, rows, 4, work.step});
      if (tokens == 64 && work.step == 128 && !work.is_factored) add({tokens, rows, 4, work.step / 2});
      if (tokens == 64 && instruction.lanes == 32 && !instruction.opaque) add({tokens, rows, 8, work.step});
      if (tokens < 64 && least_rows < rows) add({tokens, least_rows, 4, work.step});
    } else if (work.sums > 1) {
      // Two subgroups would have a unit to themselves.
      add({tokens, rows, 1, work.step});
    } else {
      add({tokens, rows, 2, work.step});
      add({tokens, rows, 2, 2 * work.step});
      if (tokens == 64) add({128, rows, 2, work.step});
    }
  }
  return tiles;
}

}  // namespace

int64_t terms_of_part(int64_t depth, int64_t step, int64_t parts) { return ceil_div(depth / step, parts) * step; }

MatrixPlan plan_for_experts(const MatrixWork& work) {
  if (work.instruction->is_asynchronous) return {.tokens = 64, .rows = 128, .row_subgroups = 2, .step = work.step};
  return {.tokens = 64,
          .rows = 32,
          .row_subgroups = 4,
          .step = work.step,
          .token_subgroups = token_subgroups_for(work, 64)};
}

MatrixPlan best_plan(const MatrixWork& work, const target::Target& target, int64_t most_parts) {
  MatrixPlan best;
  double least = INFINITY;
  for (MatrixPlan plan : tiles_for(work)) {
    for (; plan.parts <= most_parts; ++plan.parts) {
      const int64_t terms = terms_of_part(work.depth, plan.step, plan.parts);
      if (plan.parts > 1 && (terms < kShortestPart || ceil_div(work.depth, terms) != plan.parts)) continue;
      const double time = expected_time(work, plan, target);
      if (time < least) best = plan;
      least = std::min(least, time);
    }
  }
  return best;
}

}  // namespace treadle::schedule
