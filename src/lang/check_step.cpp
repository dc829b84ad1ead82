#include "lang/check_step.h"

#include <algorithm>

#include "ir/verify.h"
#include "ir/walk.h"
#include "support/error.h"
#include "target/instructions.h"

namespace treadle::lang {
namespace {

using schedule::Step;

constexpr int64_t kLargestNumber = int64_t{1} << 24;
constexpr int64_t kMostUnrolled = 16384;
constexpr int64_t kMostLanes = 256;
// Leaves an index room to overshoot by a tile.
constexpr int64_t kMostTurns = INT32_MAX - 2 * kLargestNumber;

schedule::Names instructions_of(const target::Target& target, bool are_matrices) {
  schedule::Names names;
  for (const target::DotInstruction& row : target::dot_instructions()) {
    if (!are_matrices && (row.feature.empty() || target.has(std::string(row.feature)))) names.emplace_back(row.name);
  }
  for (const ir::MatrixInstruction& row : target::matrix_instructions()) {
    if (are_matrices && target.has(row.feature)) names.push_back(row.name);
  }
  return names;
}

// Of every `period`-th number from `first` on.
double product_of(const std::vector<int64_t>& numbers, size_t first, size_t period) {
  double product = 1;
  for (size_t i = first; i < numbers.size(); i += period) product *= static_cast<double>(numbers[i]);
  return product;
}

void check_numbers(const Step& step, const std::string& subject) {
  const std::string& primitive = step.primitive;
  const bool is_layout = primitive == "set_layout";
  for (size_t i = 0; i < step.numbers.size(); ++i) {
    const int64_t number = step.numbers[i];
    const bool counts = primitive == "factor" || (is_layout && i >= 2 && (i % 4 == 3 || i % 4 == 0));
    const int64_t least = is_layout && i < 2 ? -1 : counts ? 1 : 0;
    if (number < least || number > kLargestNumber)
      fail(primitive, ": ", subject, " cannot take ", number, "; give ", least, " to ", kLargestNumber);
  }
  if (primitive == "split" && product_of(step.numbers, 0, 1) > kLargestNumber)
    fail("split: the factors of loop ", subject, " make a tile of more than ", kLargestNumber);
  if (is_layout && product_of(step.numbers, 4, 4) > INT32_MAX)
    fail("set_layout: the digits of buffer ", subject, " make more than 2^31 places");
}

void check_loop(const ir::Loop& loop, const ir::Nest& nest, const std::string& primitive,
                const target::Target& target) {
  const int64_t extent = loop.extent->bounds.high;
  if (loop.kind == ir::LoopKind::kThread && !target.is_gpu())
    fail(primitive, ": loop ", loop.name(), " is for ", target.name,
         ", which has no groups of threads; use vectorize or parallel");
  if (loop.kind == ir::LoopKind::kVector && target.is_gpu())
    fail(primitive, ": loop ", loop.name(), " is for ", target.name,
         ", which has no vector lanes; use bind, or unroll for wide loads");
  if (loop.kind == ir::LoopKind::kThread && extent * loop.thread_stride > target.max_threads)
    fail(primitive, ": loop ", loop.name(), " needs ", extent * loop.thread_stride, " threads in a group, and ",
         target.name, " has ", target.max_threads);
  if (loop.kind == ir::LoopKind::kVector && extent > kMostLanes)
    fail(primitive, ": loop ", loop.name(), " has ", extent, " turns, and a vector at most ", kMostLanes, "; split it");
  if (loop.loads_ahead > 0 && loop.kind != ir::LoopKind::kSerial && loop.kind != ir::LoopKind::kUnrolled)
    fail(primitive, ": loop ", loop.name(), " is pipelined, so its turns must run in order");

  // Unrolled loops multiply the code, and group loops make one index.
  if (loop.kind != ir::LoopKind::kUnrolled && loop.kind != ir::LoopKind::kGroup) return;
  auto turns = static_cast<double>(extent);
  for (const ir::Loop* outer : nest)
    turns *= outer->kind == loop.kind ? static_cast<double>(outer->extent->bounds.high) : 1;
  if (loop.kind == ir::LoopKind::kUnrolled && turns > kMostUnrolled)
    fail(primitive, ": loop ", loop.name(), " would make more than ", kMostUnrolled, " copies of its body; split it");
  if (turns > INT32_MAX) fail(primitive, ": loop ", loop.name(), " may need more than 2^31 groups; split it");
}

// The simplifier would let such an index wrap.
void check_turns(const ir::Kernel& kernel, const Step& step) {
  if (step.primitive != "fuse" && step.primitive != "split") return;
  double turns = 1;
  walk(kernel.body, [&](const ir::Statement& statement, const ir::Nest&) {
    const auto* loop = statement.as<ir::Loop>();
    if (loop != nullptr && std::ranges::count(step.names, loop->name()) != 0)
      turns *= static_cast<double>(loop->extent->bounds.high);
  });
  if (turns > kMostTurns)
    fail(step.primitive, ": an index over ", join(step.names), " may not fit in 32 bits; lower a size's most");
}

}  // namespace

bool has_instruction_for(const Step& step, const target::Target& target) {
  if (step.primitive == "start_early") return target.has("early-start");
  if (step.primitive != "tensorize" || step.names.empty()) return true;
  return std::ranges::count(instructions_of(target, step.names.size() == 4), step.names.back()) != 0;
}

schedule::Names apply_checked(schedule::Schedule& schedule, const Step& step, const target::Target& target) {
  if (!has_instruction_for(step, target)) {
    if (step.primitive != "tensorize") fail(step.primitive, ": ", target.name, " cannot do this");
    const schedule::Names others = instructions_of(target, step.names.size() == 4);
    fail("tensorize: loop ", step.names[0], " is for ", target.name, ", which has no instruction ", step.names.back(),
         "; it has ", others.empty() ? "none for matrices" : join(others));
  }
  check_numbers(step, step.names.empty() ? "it" : step.names[0]);
  check_turns(schedule.kernel(), step);
  schedule::Names names = schedule.apply(step);
  walk(schedule.kernel().body, [&](const ir::Statement& statement, const ir::Nest& nest) {
    if (const auto* loop = statement.as<ir::Loop>()) check_loop(*loop, nest, step.primitive, target);
  });
  try {
    verify(schedule.kernel());
  } catch (const Error& error) {
    fail(step.primitive, ": ", error.what());
  }
  return names;
}

}  // namespace treadle::lang
