// The 8-bit float e4m3fn, in plain operations. Its two NaN codes are never made, and read as 480 and -480.
#pragma once

#include <optional>

#include "ir/expr.h"

namespace treadle::ir {

inline constexpr float kLargestFp8 = 448;

// The f32 that the low byte of `code` means.
Expr fp8_value(const Expr& code);
// Rounds to nearest, ties to even, and saturates.
Expr fp8_code(const Expr& value);
// The code, if `expr` is exactly fp8_value(code).
std::optional<Expr> code_of_fp8(const Expr& expr);

}  // namespace treadle::ir
