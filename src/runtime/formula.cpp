#include <algorithm>
#include <array>

#include "runtime/manifest.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace treadle::runtime {
namespace {

int64_t apply(Formula::Op op, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (op) {
    case Formula::Op::kAdd:
      if (!__builtin_add_overflow(a, b, &result)) return result;
      break;
    case Formula::Op::kMultiply:
      if (!__builtin_mul_overflow(a, b, &result)) return result;
      break;
    case Formula::Op::kDivide:
      if (b <= 0) fail("a formula divides by ", b);
      return floor_div(a, b);
    case Formula::Op::kMin: return std::min(a, b);
    case Formula::Op::kMax: return std::max(a, b);
    default: fail("a formula has the unknown operation ", static_cast<int>(op));
  }
  fail("a formula overflows");
}

}  // namespace

int64_t Formula::evaluate(std::span<const int64_t> scalars) const {
  // Each call of a graph model comes here, so it allocates nothing.
  std::array<int64_t, 32> stack;  // NOLINT(*-member-init)
  size_t depth = 0;
  for (const Step& step : steps) {
    if (step.op == Op::kConstant || step.op == Op::kCount) {
      if (depth == stack.size()) fail("a formula is too deep");
      if (step.op == Op::kCount && static_cast<uint64_t>(step.constant) >= scalars.size())
        fail("a formula names scalar ", step.constant, " of ", scalars.size());
      stack[depth++] = step.op == Op::kCount ? scalars[step.constant] : step.constant;
      continue;
    }
    if (depth < 2) fail("a formula lacks an operand");
    --depth;
    stack[depth - 1] = apply(step.op, stack[depth - 1], stack[depth]);
  }
  if (depth != 1) fail("a formula leaves ", depth, " values instead of one");
  return stack[0];
}

}  // namespace treadle::runtime
