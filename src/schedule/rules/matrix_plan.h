// Picks the tile, and the parts of the sum, with which a launch of products on matrix cores ends soonest.
#pragma once

#include <vector>

#include "ir/matrix.h"
#include "target/target.h"

namespace treadle::schedule {

struct MatrixWork {
  struct Matrix {
    int64_t rows = 1;  // of all its sums
    int64_t batch = 1;
  };
  std::vector<Matrix> matrices;
  int64_t tokens = 1;
  bool is_counted = false;  // the tokens are often fewer than that
  int64_t depth = 1;
  // The most that a matrix has.
  int64_t sums = 1;
  int weight_bits = 1;
  bool is_factored = false;  // each step has sums of its own
  int64_t step = 1;          // the usual terms of one
  const ir::MatrixInstruction* instruction = nullptr;
};

struct MatrixPlan {
  // Of a subgroup. The rows count those of each sum.
  int64_t tokens = 1;
  int64_t rows = 1;
  int64_t row_subgroups = 1;
  int64_t step = 1;
  int64_t token_subgroups = 1;
  int64_t parts = 1;
};

MatrixPlan best_plan(const MatrixWork& work, const target::Target& target, int64_t most_parts = 1);

// An expert has few tokens, whatever their bound, so many rows must share each copy of them.
MatrixPlan plan_for_experts(const MatrixWork& work);

// In whole steps, so there may be fewer parts than asked for.
int64_t terms_of_part(int64_t depth, int64_t step, int64_t parts);

inline constexpr int64_t kGroupRegisters = 65536;

}  // namespace treadle::schedule
