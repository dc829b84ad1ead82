// What an algorithm must do, whatever its schedule, when every loop runs to its largest extent.
#pragma once

#include "ir/kernel.h"

namespace treadle::compiler {

struct Work {
  // Of its arguments, each element counted once.
  double bytes = 0;
  // Float arithmetic, and each step of a reduction. A value counts once for each turn of the loops that it depends
  // on, so a weight is decoded once, however many tokens use it.
  double operations = 0;
  bool depends_on_length = false;  // an extent is read from memory
};

Work count_work(const ir::Kernel& algorithm);

// `expr`, for a step of `count` tokens whose sequences already hold `position`.
ir::Expr at_size(const ir::Expr& expr, int count, int position);
Work count_work(ir::Kernel algorithm, int count, int position);

}  // namespace treadle::compiler
