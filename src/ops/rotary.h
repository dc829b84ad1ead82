// RoPE for one element, from a caller's tables.
#pragma once

#include "ir/expr.h"

namespace treadle::ops {

struct Rotary {
  using Element = std::function<ir::Expr(const ir::Expr&)>;
  int64_t pairs = 1;
  bool interleaved = false;  // an element pairs with its neighbour, and not with the one `pairs` further on
  Element cosine;            // of a pair
  Element sine;

  // Element `d` of the turned vector. Those past the pairs stay as they are.
  ir::Expr turn(const Element& vector, const ir::Expr& d) const {
    const ir::Expr pair = (interleaved ? d / 2 : d) % pairs;
    const ir::Expr member = (interleaved ? d : d / pairs) % 2;
    const ir::Expr across = vector(interleaved ? pair * 2 + 1 - member : (d + pairs) % (2 * pairs)) * sine(pair);
    return select(d < 2 * pairs, vector(d) * cosine(pair) + select(equal(member, 1), across, -across), vector(d));
  }
};

}  // namespace treadle::ops
