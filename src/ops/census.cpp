#include "ops/census.h"

namespace treadle::ops {
namespace {

using ir::Axes;
using ir::Expr;
using ir::Reducer;
using ir::Tensor;

// Up to here, the comparisons cost less than further launches.
constexpr int64_t kMostCompared = 8192;
constexpr int64_t kChunk = 128;

}  // namespace

Census::Census(ir::Graph& graph, const Expr& items, int64_t keys, Key key) : items_(items), key_(std::move(key)) {
  Expr count = items;
  std::function<Expr(const Expr&, const Expr&)> tally = [&](const Expr& item, const Expr& wanted) {
    return select(equal(key_(item), wanted), 1, 0);
  };
  while (items->bounds.high > kMostCompared && count->bounds.high > kChunk) {
    tallies_.push_back(graph.reduce("tally", Reducer::kSum, {ceil_div(count, kChunk), keys, kChunk}, [&](Axes i) {
      const Expr member = i[0] * kChunk + i[2];
      return select(member < count, tally(member, i[1]), 0);
    }));
    tally = tallies_.back();
    count = ceil_div(count, kChunk);
  }
  totals_ = graph.reduce("load", Reducer::kSum, {keys, count}, [&](Axes i) { return tally(i[1], i[0]); });
}

Census::Key Census::earlier(ir::Graph& graph) const {
  const auto precedes = [&](const Expr& other, const Expr& item) {
    return select((other < item) & equal(key_(other), key_(item)), 1, 0);
  };
  if (tallies_.empty())
    return graph.reduce("earlier", Reducer::kSum, {items_, items_}, [&](Axes i) { return precedes(i[1], i[0]); });
  // Those of its own chunk, then of the earlier chunks within the next larger one, and so on.
  return graph.reduce("earlier", Reducer::kSum, {items_, kChunk}, [&](Axes i) {
    Expr own = i[0];
    Expr sum = precedes(own / kChunk * kChunk + i[1], own);
    for (const Tensor& tally : tallies_) {
      own = own / kChunk;
      const Expr other = own / kChunk * kChunk + i[1];
      sum = sum + select(other < own, tally(other, key_(i[0])), 0);
    }
    return sum;
  });
}

}  // namespace treadle::ops
