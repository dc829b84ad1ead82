// Reading a matrix as a file stores it: rows of blocks, in a buffer of bytes with the shape [rows, row bytes].
#pragma once

#include <string>

#include "ops/weight_format.h"

namespace treadle::ops {

struct StoredMatrix {
  std::string buffer;
  const WeightFormat* format = nullptr;

  // The bits of the row's `index`-th value of `field`, flipped as the field says.
  ir::Expr bits(const Field& field, const ir::Expr& row, const ir::Expr& index) const;
  ir::Expr decoded(const ir::Expr& row, const ir::Expr& column) const;
};

// The number that `bits` mean in a field of that type.
ir::Expr value_of(ir::Type type, const ir::Expr& bits);

}  // namespace treadle::ops
