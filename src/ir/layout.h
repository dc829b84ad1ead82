// Where a buffer keeps each element.
//
// A layout cuts each index into digits and lists the digits from the slowest to the fastest. To keep a matrix
// [n, k] of 40 x 8 in panels of 16 rows, each panel column by column:
//
//   {dimension 0, stride 16, extent 3}     n / 16       which panel
//   {dimension 1, stride 1,  extent 8}     k            which column
//   {dimension 0, stride 1,  extent 16}    n % 16       which row of the panel
//
// Element [17, 2] has the digits 1, 2, 1, so it lies at (1 * 8 + 2) * 16 + 1. The digits of n reach 48, so the
// layout pads the matrix by 8 rows. In a register buffer, a digit may name a thread and not a place.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/expr.h"

namespace treadle::ir {

struct Digit {
  int dimension = 0;
  int64_t stride = 1;
  int64_t extent = 1;
  // If not 0, the element belongs to the threads for which (id / thread_stride) % extent is this digit.
  int64_t thread_stride = 0;
  friend bool operator==(const Digit&, const Digit&) = default;
};

struct Layout {
  std::vector<Digit> digits;
  // Against bank conflicts: digit `swizzled` is stored XORed with digit `swizzle_by`, modulo its extent, which is
  // a power of two. Both are positions in `digits`, or -1.
  int swizzled = -1;
  int swizzle_by = -1;
  friend bool operator==(const Layout&, const Layout&) = default;

  static Layout row_major(std::span<const int64_t> shape);

  // Places, for one thread if there are thread digits.
  int64_t size() const;
  // One past the largest index that has a place.
  int64_t capacity(int dimension) const;
  Expr digit_of(const Digit& digit, std::span<const Expr> indices) const;
  Expr place_of(std::span<const Expr> indices) const;
  // The inverse, for a layout without thread digits.
  std::vector<Expr> indices_at(const Expr& place, int rank) const;
  // Throws unless each element of `shape` has a place of its own.
  void check_covers(std::span<const int64_t> shape) const;
};

}  // namespace treadle::ir
