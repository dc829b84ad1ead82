#pragma once

#include "extension/bindings.h"
#include "treadle/lang.h"

namespace treadle::python {

// Of an expression or a number.
lang::Expr to_expr(nb::handle value);

}  // namespace treadle::python
