// The IR as text, for people and for keys: kernels that differ in anything print differently.
//
//   kernel scale(n in 1..64): algorithm
//     x: f32[64, 8] global argument 0
//     y: f16[64, 8] global argument 1 written
//     for i in range(n):
//       for j in range(8):
//         block double:
//           y[i, j] = x[i, j] * 2.0
//
// A long subexpression that a statement uses twice is named `$0`, `$1`, ..., so the text grows as the DAG does.
// What a declaration implies is left out; otherwise a variable shows its bounds, `i{0..3}`, and a load its type,
// `x.i32[i]`. The second element of a load of four is `x[i]{1 of 4}`.
#pragma once

#include <string>

#include "ir/kernel.h"

namespace treadle::ir {

// Shows no bounds, and the type of any load but an f32 one.
std::string to_string(const Expr& expr);
std::string to_string(const Layout& layout);
std::string to_string(const Kernel& kernel);

}  // namespace treadle::ir
