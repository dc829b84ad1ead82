#include "ir/view.h"

#include <algorithm>

namespace treadle::ir {

View View::compact(std::vector<Expr> extents) {
  std::vector<Expr> strides(extents.size(), 1);
  for (size_t i = extents.size(); i-- > 1;) strides[i - 1] = strides[i] * extents[i];
  return strided(std::move(extents), strides);
}

View View::strided(std::vector<Expr> extents, std::span<const Expr> strides) {
  View view{std::move(extents)};
  for (int i = 0; i < std::ssize(strides); ++i) view.parts.push_back({i, strides[i]});
  return view;
}

Expr View::place_of(std::span<const Expr> indices) const {
  Expr place = first;
  for (const Part& part : parts) {
    const Expr digit = indices[part.dimension] / part.divisor;
    // A constant factor goes outermost, where the simplifier sees that the place is aligned.
    const bool has_factor = part.stride->op == Op::kMul && as_integer(part.stride->args[1]);
    const Expr steps = part.extent ? digit % part.extent : digit;
    place = place + (has_factor ? steps * part.stride->args[0] * part.stride->args[1] : steps * part.stride);
  }
  return place;
}

int64_t View::size() const {
  std::vector<Expr> indices;
  for (const Expr& extent : extents)
    indices.push_back(variable("i" + std::to_string(indices.size()), {0, extent->bounds.high - 1}));
  return std::min(place_of(indices)->bounds.high + 1, kMostPlaces);
}

}  // namespace treadle::ir
