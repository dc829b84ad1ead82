#include "ir/fp8.h"

#include <algorithm>

#include "ir/rewrite.h"

namespace treadle::ir {

// Moved up by seven bits, it is an f16 that is 2^8 too small, subnormals included.
Expr fp8_value(const Expr& code) { return make(Op::kHalfToFloat, {(code & 0x7F) << 7 | (code & 0x80) << 8}) * 256; }

Expr fp8_code(const Expr& value) {
  constexpr int kDroppedBits = 23 - 3;
  constexpr int kBiasChange = (127 - 7) << 3;
  const Expr magnitude = min(abs(value), kLargestFp8);
  const Expr bits = bitcast(magnitude);
  const Expr rounded = (bits + ((1 << (kDroppedBits - 1)) - 1) + ((bits >> kDroppedBits) & 1)) >> kDroppedBits;
  const Expr code = select(magnitude < 0x1p-6F, to_int(round(magnitude * 0x1p9F)), rounded - kBiasChange);
  return (code & 0x7F) | ((bitcast(value) >> 24) & 0x80);
}

std::optional<Expr> code_of_fp8(const Expr& expr) {
  const auto is_half = [](const Expr& factor) { return factor->op == Op::kHalfToFloat; };
  if (expr->op != Op::kMul || std::ranges::none_of(expr->args, is_half)) return {};
  // The simplifier may have merged a mask of the code's own with ours.
  std::optional<Expr> code;
  visit(expr, [&](const Expr& part) {
    if (!code && part->type == Type::kI32 && same(fp8_value(part), expr)) code = part & 0xFF;
  });
  return code;
}

}  // namespace treadle::ir
