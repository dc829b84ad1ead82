#include "tune/estimate_time.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "ir/rewrite.h"
#include "ir/walk.h"

namespace treadle::tune {
namespace {

// Of a typical device. Measurements correct them, so only their proportions matter much.
constexpr double kCpuInstructionsPerSecond = 8e9;  // of a core
constexpr double kCpuBytesPerSecond = 40e9;
constexpr double kGpuInstructionsPerSecond = 4e9;  // of a core, each for a whole subgroup
constexpr double kGpuBytesPerSecond = 500e9;
constexpr double kCacheSpeed = 8;  // over that of memory
constexpr double kLaunchSeconds = 2.5e-6;
constexpr double kLoadSeconds = 0.5e-6;
constexpr double kBarrierSeconds = 40e-9;
constexpr double kThreadsInCore = 2048;
constexpr double kMatrixInstructionCost = 2;  // for each register of sums

// What one thread does.
struct Counts {
  double instructions = 0;
  double loaded_bytes = 0;
  double waits = 0;  // turns of a loop that loads from memory, whose loads overlap with each other only
  double barriers = 0;
};

class Counter {
 public:
  Counter(const ir::Kernel& kernel, const Step& step) : kernel_(kernel), step_(step) {}

  void add(const ir::Body& body, double turns, Counts& counts) {
    const double loaded_before = counts.loaded_bytes;
    double loaded_inside = 0;
    for (const ir::Statement& statement : body) {
      if (const ir::Body* inner = body_of(statement)) {
        const auto* loop = statement.as<ir::Loop>();
        const bool repeats = loop != nullptr && loop->kind != ir::LoopKind::kVector;
        const double before = counts.loaded_bytes;
        add(*inner, repeats ? turns * value_of(loop->extent) : turns, counts);
        if (repeats) loaded_inside += counts.loaded_bytes - before;
        if (repeats) counts.instructions += turns * value_of(loop->extent) * 2;
      } else if (statement.as<ir::Barrier>() != nullptr) {
        counts.barriers += turns;
      } else {
        for_each_expr(statement, [&](const ir::Expr& expr) { add(expr, turns, counts); });
      }
    }
    if (counts.loaded_bytes - loaded_before > loaded_inside) counts.waits += turns;
  }

  double value_of(const ir::Expr& size) const {
    return static_cast<double>(std::max<int64_t>(step_.at_size(size, step_.position)->bounds.high, 1));
  }
  int64_t distinct() const { return std::ssize(seen_); }

 private:
  void add(const ir::Expr& expr, double turns, Counts& counts) {
    if (expr->args.empty() || !seen_.insert(expr->id).second) return;
    for (const ir::Expr& operand : expr->args) add(operand, turns, counts);
    if (expr->op != ir::Op::kLoad) {
      counts.instructions += turns * (expr->op == ir::Op::kMatrix ? kMatrixInstructionCost : 1);
      return;
    }
    const ir::Scope scope = kernel_.buffer(expr->name).scope;
    if (scope != ir::Scope::kRegister) counts.instructions += turns / expr->width;
    if (scope == ir::Scope::kGlobal) counts.loaded_bytes += turns * bits_of(expr->stored) / 8;
  }

  const ir::Kernel& kernel_;
  const Step& step_;
  std::unordered_set<ir::ExprId, ir::ExprId::Hash> seen_;
};

}  // namespace

Estimate estimate_time(const lower::Lowered& lowered, const compiler::Work& work, const Step& step,
                       const target::Target& target, double occupancy) {
  const double typical = target.is_gpu() ? kGpuBytesPerSecond : kCpuBytesPerSecond;
  const double bandwidth = target.bytes_per_second > 0 ? target.bytes_per_second : typical;
  Estimate estimate;
  double busy = 0;
  for (const lower::Launch& launch : lowered.launches) {
    const ir::Kernel& kernel = launch.kernel;
    Counter counter(kernel, step);
    Counts counts;
    counter.add(kernel.body, 1, counts);
    estimate.instructions += counter.distinct();
    estimate.seconds += kLaunchSeconds;
    const double groups = counter.value_of(kernel.groups);
    const double each = std::ceil(groups / target.compute_units);
    if (!target.is_gpu()) {
      busy += each * counts.instructions / kCpuInstructionsPerSecond;
      continue;
    }
    const double shared_room = 2.0 * target.max_shared_bytes / static_cast<double>(kernel.shared_bytes() + 1);
    const double resident =
        std::max(std::floor(std::min(kThreadsInCore * occupancy / kernel.threads, shared_room)), 1.0);
    const double subgroups = std::ceil(kernel.threads / std::max<double>(target.subgroup_size, 32));
    busy += std::hypot(each * subgroups * counts.instructions / kGpuInstructionsPerSecond,
                       groups * kernel.threads * counts.loaded_bytes / (bandwidth * kCacheSpeed),
                       std::ceil(each / resident) * (counts.waits * kLoadSeconds + counts.barriers * kBarrierSeconds));
  }
  // Limits overlap, but never wholly.
  estimate.seconds += std::hypot(work.bytes / bandwidth, busy);
  return estimate;
}

}  // namespace treadle::tune
