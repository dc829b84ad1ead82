#include "ir/layout.h"

#include <algorithm>
#include <bit>

#include "support/error.h"

namespace treadle::ir {

Layout Layout::row_major(std::span<const int64_t> shape) {
  Layout layout;
  for (size_t d = 0; d < shape.size(); ++d) layout.digits.push_back({static_cast<int>(d), 1, shape[d]});
  return layout;
}

int64_t Layout::size() const {
  int64_t places = 1;
  for (const Digit& digit : digits) places *= digit.thread_stride == 0 ? digit.extent : 1;
  return places;
}

int64_t Layout::capacity(int dimension) const {
  int64_t reach = 1;
  for (const Digit& digit : digits) {
    if (digit.dimension == dimension) reach = std::max(reach, digit.stride * digit.extent);
  }
  return reach;
}

Expr Layout::digit_of(const Digit& digit, std::span<const Expr> indices) const {
  if (digit.extent == 1) return 0;
  const Expr quotient = indices[digit.dimension] / digit.stride;
  // An index within the capacity cannot overflow its top digit.
  return digit.stride * digit.extent == capacity(digit.dimension) ? quotient : quotient % digit.extent;
}

Expr Layout::place_of(std::span<const Expr> indices) const {
  Expr place = 0;
  for (int i = 0; i < std::ssize(digits); ++i) {
    if (digits[i].thread_stride != 0) continue;
    Expr value = digit_of(digits[i], indices);
    if (i == swizzled) value = (value ^ (digit_of(digits[swizzle_by], indices) % digits[i].extent)) % digits[i].extent;
    place = place * digits[i].extent + value;
  }
  return place;
}

std::vector<Expr> Layout::indices_at(const Expr& place, int rank) const {
  std::vector<Expr> values(digits.size());
  Expr rest = place;
  for (size_t i = digits.size(); i-- > 0;) {
    values[i] = i == 0 ? rest : rest % digits[i].extent;
    rest = rest / digits[i].extent;
  }
  if (swizzled >= 0) values[swizzled] = values[swizzled] ^ (values[swizzle_by] % digits[swizzled].extent);
  std::vector<Expr> indices(rank, 0);
  for (size_t i = 0; i < digits.size(); ++i) {
    indices[digits[i].dimension] = indices[digits[i].dimension] + values[i] * digits[i].stride;
  }
  return indices;
}

void Layout::check_covers(std::span<const int64_t> shape) const {
  std::vector<Digit> sorted = digits;
  std::ranges::sort(sorted, {}, [](const Digit& digit) { return std::pair(digit.stride, digit.extent); });
  std::vector<int64_t> reach(shape.size(), 1);
  for (const Digit& digit : sorted) {
    if (digit.dimension < 0 || digit.dimension >= std::ssize(shape) || digit.extent < 1) {
      fail("a layout has a digit of extent ", digit.extent, " in dimension ", digit.dimension, " of ", shape.size());
    }
    if (digit.extent == 1) continue;
    if (digit.stride != reach[digit.dimension]) {
      fail("a layout's digits of dimension ", digit.dimension, " have stride ", digit.stride, " where ",
           reach[digit.dimension], " is needed");
    }
    reach[digit.dimension] *= digit.extent;
  }
  for (size_t d = 0; d < shape.size(); ++d) {
    if (reach[d] < shape[d]) fail("a layout holds ", reach[d], " of the ", shape[d], " indices of dimension ", d);
  }
  if (swizzled >= 0 && (std::max(swizzled, swizzle_by) >= std::ssize(digits) || swizzle_by < 0 ||
                        swizzle_by == swizzled || !std::has_single_bit<uint64_t>(digits[swizzled].extent))) {
    fail("a layout's swizzle needs two different digits, the first with an extent that is a power of two");
  }
}

}  // namespace treadle::ir
