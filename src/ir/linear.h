// Integer expressions as sums of multiples: the normal form in which indices are built and analysed.
#pragma once

#include <string>
#include <vector>

#include "ir/expr.h"

namespace treadle::ir {

struct Linear {
  struct Term {
    Expr atom;  // not a constant, a sum, or a multiple
    int64_t coefficient = 1;
  };
  std::vector<Term> terms;
  int64_t constant = 0;
};

Linear linear_form(const Expr& expr);
Expr to_expr(Linear linear);

// The largest number known to divide `expr`; 0 for the constant 0.
int64_t known_divisor(const Expr& expr);

// How much `expr` grows when `variable` grows by one; empty if that is not a constant.
std::optional<int64_t> stride_in(const Expr& expr, const std::string& variable);

// Division and remainder by a positive constant, removed wherever bounds allow.
Expr divide(const Expr& a, int64_t divisor);
Expr remainder(const Expr& a, int64_t divisor);

}  // namespace treadle::ir
