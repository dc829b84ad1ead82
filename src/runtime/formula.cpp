#include <algorithm>
#include <vector>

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

int64_t Formula::evaluate(int64_t count) const {
  std::vector<int64_t> stack;
  for (const Step& step : steps) {
    if (step.op == Op::kConstant || step.op == Op::kCount) {
      stack.push_back(step.op == Op::kCount ? count : step.constant);
      continue;
    }
    if (stack.size() < 2) fail("a formula lacks an operand");
    const int64_t right = stack.back();
    stack.pop_back();
    stack.back() = apply(step.op, stack.back(), right);
  }
  if (stack.size() != 1) fail("a formula leaves ", stack.size(), " values instead of one");
  return stack.back();
}

}  // namespace treadle::runtime
