// Instructions that do several multiplications at once, as table rows.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "ir/matrix.h"
#include "target/target.h"

namespace treadle::target {

// Sums `depth` products of an unsigned byte and a signed one into an i32.
struct DotInstruction {
  std::string_view name;
  std::string_view feature;  // empty if every target can at least emulate it
  int64_t depth = 4;
};

// The best first.
std::span<const DotInstruction> dot_instructions();
const DotInstruction& best_dot_instruction(const Target& target);

// The best first.
std::span<const ir::MatrixInstruction> matrix_instructions();
// Null if the target has none for that element.
const ir::MatrixInstruction* best_matrix_instruction(const Target& target, ir::Element element);

}  // namespace treadle::target
