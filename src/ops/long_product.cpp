#include "ops/long_product.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace treadle::ops {
namespace {

using ir::Axes;
using ir::Expr;

// Each part is a multiple of this long, so that tiles of k need no guard.
constexpr int64_t kStep = 64;
constexpr int64_t kSumsInTile = int64_t{64} * 128;
constexpr int64_t kMostParts = 32;

}  // namespace

ir::Formula long_product(ir::Graph& graph, const std::string& hint, const LongProduct& product, int64_t groups) {
  int64_t sums = 1;
  for (const Expr& extent : product.extents) sums *= extent->bounds.high;
  const int64_t parts = std::clamp<int64_t>(groups / ceil_div(sums, kSumsInTile), 1, kMostParts);
  // With one part there is no axis for it, so that what reads the result can be an epilogue.
  const int first = parts > 1 ? 1 : 0;
  const auto share = [&](Axes i) { return ceil_div(product.length.of(i.subspan(first)), parts * kStep) * kStep; };
  std::vector<ir::Extent> extents(first, parts);
  extents.insert(extents.end(), product.extents.begin(), product.extents.end());
  extents.emplace_back(ir::Formula(share));

  const ir::Tensor partial = graph.reduce(hint, ir::Reducer::kSum, extents, [&](Axes i) {
    const Expr length = product.length.of(i.subspan(first));
    const Expr k = parts > 1 ? i[0] * share(i) + i.back() : i.back();
    std::vector<Expr> at(i.begin() + first, i.end());
    // The left factor stays a plain load, which matrix instructions want.
    at.back() = min(k, length - 1);
    return product.left(at) * select(k < length, product.right(at), 0);
  });
  return [=](Axes i) {
    std::vector<Expr> at(first, 0);
    at.insert(at.end(), i.begin(), i.end());
    Expr sum = partial.at(at);
    for (int64_t part = 1; part < parts; ++part) {
      at[0] = part;
      sum = sum + partial.at(at);
    }
    return sum;
  };
}

}  // namespace treadle::ops
