#include <algorithm>

#include "support/text.h"
#include "target/instructions.h"

namespace treadle::target {
namespace {

using ir::Digit;
using ir::Element;
using ir::MatrixInstruction;

// Of a and b, the dimensions are the row and k. Of c, they are the row and the column.
Digit lanes(int dimension, int64_t stride, int64_t extent, int64_t lane_stride) {
  return {dimension, stride, extent, lane_stride};
}
Digit places(int dimension, int64_t stride, int64_t extent) { return {dimension, stride, extent}; }

MatrixInstruction mma_f16() {
  return {.name = "mma.m16n8k16.f16",
          .feature = "mma",
          .m = 16,
          .n = 8,
          .k = 16,
          .a = {{places(1, 8, 2), places(0, 8, 2), lanes(0, 1, 8, 4), lanes(1, 2, 4, 1), places(1, 1, 2)}},
          .b = {{places(1, 8, 2), lanes(0, 1, 8, 4), lanes(1, 2, 4, 1), places(1, 1, 2)}},
          .c = {{places(0, 8, 2), lanes(0, 1, 8, 4), lanes(1, 2, 4, 1), places(1, 1, 2)}}};
}

// Each lane takes a run of one row of the sums.
MatrixInstruction cooperative(int64_t size, int subgroup) {
  const int64_t run = size * size / subgroup;
  MatrixInstruction row{.name = cat("cooperative.", size, "x", size, "x", size, ".f16.", subgroup),
                        .feature = cat("matrix-", size, "x", size, "x", size),
                        .m = size,
                        .n = size,
                        .k = size,
                        .lanes = subgroup,
                        .opaque = true};
  row.c.digits = {lanes(0, 1, size, size / run), lanes(1, run, size / run, 1), places(1, 1, run)};
  std::erase_if(row.c.digits, [](const Digit& digit) { return digit.extent == 1; });
  return row;
}

}  // namespace

std::span<const MatrixInstruction> matrix_instructions() {
  static const std::vector<MatrixInstruction> kRows = {mma_f16(), cooperative(16, 32), cooperative(16, 64),
                                                       cooperative(8, 8)};
  return kRows;
}

const MatrixInstruction* best_matrix_instruction(const Target& target, Element element) {
  const auto rows = matrix_instructions();
  const auto found = std::ranges::find_if(rows, [&](const MatrixInstruction& row) {
    return row.element == element && target.has(row.feature) && row.lanes == target.subgroup_size;
  });
  return found == rows.end() ? nullptr : &*found;
}

}  // namespace treadle::target
