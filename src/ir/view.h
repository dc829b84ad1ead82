// Where a caller's tensor keeps each element, when its extents and strides are known only at the launch.
//
// The transpose of a matrix [8, n] is [n, 8], with the extents {n, 8} and the parts
//
//   {dimension 0, stride 1}
//   {dimension 1, stride n}
//
// A dimension may have several parts, as rows do that stand for two axes of a slice.
#pragma once

#include <span>
#include <vector>

#include "ir/expr.h"

namespace treadle::ir {

struct View {
  // It adds index / divisor % extent * stride to the place.
  struct Part {
    int dimension = 0;
    Expr stride;
    Expr divisor = 1;
    Expr extent;  // null for a dimension's slowest part
  };

  // So that places fit 32 bits, and those of 16-bit elements do as bytes too.
  static constexpr int64_t kMostPlaces = (int64_t{1} << 31) - 16;

  std::vector<Expr> extents;  // nothing past them may be touched; empty if there is no view
  std::vector<Part> parts;
  int64_t first = 0;  // the place of the first element, since an argument's address is a multiple of 16

  static View compact(std::vector<Expr> extents);
  static View strided(std::vector<Expr> extents, std::span<const Expr> strides);

  explicit operator bool() const { return !extents.empty(); }
  Expr place_of(std::span<const Expr> indices) const;
  // One past the last place, at most.
  int64_t size() const;
};

}  // namespace treadle::ir
