// Looking through the zeros that pad an operand, as `pad` makes them.
#pragma once

#include "ir/expr.h"

namespace treadle::schedule {

inline ir::Expr unpadded(ir::Expr factor) {
  while (factor->op == ir::Op::kSelect && same(factor->args[2], 0.0F)) factor = ir::Expr(factor->args[1]);
  return factor;
}

// Whether it is a plain load of that type, or zero.
inline bool is_stored_as(const ir::Expr& factor, ir::Type type) {
  const ir::Expr load = unpadded(factor);
  return load->op == ir::Op::kLoad && load->stored == type;
}

}  // namespace treadle::schedule
