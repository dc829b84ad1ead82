#include "ops/experts.h"

#include <algorithm>
#include <bit>

#include "ops/census.h"
#include "ops/layers.h"
#include "ops/operand.h"

namespace treadle::ops {
namespace {

using ir::Assignment;
using ir::Axes;
using ir::Expr;
using ir::Graph;
using ir::Reducer;
using ir::Tensor;

// With this few tokens, hardly two pairs share an expert.
constexpr int64_t kMostUnsorted = 4;

// The pairs, in tiles that each have one expert. Formulas take the axes [tile, place in the tile].
struct Tiles {
  Expr count;
  ir::Extent size;
  ir::Formula expert;
  ir::Formula pair;
};

// Whether the device has an expert. The tiles of the others have size 0.
using Holds = std::function<Expr(const Expr& expert)>;

Tiles one_pair_each(const Choice& choice, const Holds& holds) {
  const ir::Extent size([=](Axes i) { return select(holds(choice.expert(i[0])), 1, 0); });
  return {choice.pairs, size, [=](Axes i) { return choice.expert(i[0]); }, [](Axes i) { return i[0]; }};
}

// A counting sort. Each expert starts a new tile, so at most one of its tiles is not full. Spare tiles have size 0.
Tiles sorted_by_expert(Graph& graph, const Choice& choice, int64_t experts, const Holds& holds) {
  const Expr& pairs = choice.pairs;
  // Twice the mean, since routers have favourites.
  const int64_t usual = 2 * pairs->bounds.high / experts;
  const auto size = std::clamp<int64_t>(static_cast<int64_t>(std::bit_ceil<uint64_t>(usual)), 16, 64);
  const Expr count = pairs / size + min(pairs, experts);

  const Census census(graph, pairs, experts, choice.expert);
  const Tensor& load = census.totals();
  const auto tiles_of = [&](const Expr& e) { return ceil_div(min(max(load(e), 0), pairs->bounds.high), size); };
  const Tensor first = graph.reduce("first", Reducer::kSum, {experts, experts},
                                    [&](Axes i) { return select(i[1] < i[0], tiles_of(i[1]), 0); });
  const Tensor ended = graph.reduce("ended", Reducer::kSum, {count, experts},
                                    [&](Axes i) { return select(first(i[1]) + tiles_of(i[1]) <= i[0], 1, 0); });
  const Tensor owner = graph.allocate("owner", {count}, ir::Type::kI32);
  const Tensor left = graph.allocate("left", {count}, ir::Type::kI32);
  graph.scatter("tiles", {count}, [&](Axes i) {
    const Expr e = min(ended(i[0]), experts - 1);
    return std::vector<Assignment>{{owner.name, {i[0]}, e},
                                   {left.name, {i[0]}, select(holds(e), load(e) - (i[0] - first(e)) * size, 0)}};
  });

  const Census::Key earlier = census.earlier(graph);
  const Tensor sorted = graph.allocate("sorted", {count * size}, ir::Type::kI32);
  graph.scatter("sort", {pairs}, [&](Axes i) {
    return std::vector<Assignment>{{sorted.name, {first(choice.expert(i[0])) * size + earlier(i[0])}, i[0]}};
  });
  return {count, ir::Extent([=](Axes i) { return min(max(left(i[0]), 0), size); }), [=](Axes i) { return owner(i[0]); },
          [=](Axes i) { return min(max(sorted(i[0] * size + i[1]), 0), pairs->bounds.high - 1); }};
}

// If the experts order their columns, each in its own way, this has a row for each pair. Otherwise it is x.
Tensor in_experts_order(Graph& graph, const Tensor& x, int64_t pairs_per_row, const Choice& choice,
                        const Weight& stack) {
  if (stack.column_order.empty()) return x;
  const Tensor order = stack.declare_order(graph);
  return graph.compute("ordered", {choice.pairs, x.width()},
                       [&](Axes i) { return x(i[0] / pairs_per_row, order(choice.expert(i[0]), i[1])); });
}

// Each pair's row of x times its expert's matrix, at [tile, place, row of the matrix].
ir::Formula grouped_linear(Graph& graph, const std::string& hint, const Tensor& x, int64_t pairs_per_row,
                           const Choice& choice, const Tiles& tiles, const Weight& stack) {
  const Operand operand(graph, in_experts_order(graph, x, pairs_per_row, choice, stack), stack);
  if (!stack.column_order.empty()) pairs_per_row = 1;
  const auto row = [=](Axes i) { return tiles.pair(i) / pairs_per_row; };
  const Tensor sums =
      graph.reduce(hint, Reducer::kSum, {tiles.count, tiles.size, stack.rows, operand.depth()},
                   [&](Axes i) { return operand.term(row(i), i[3], stack.at(graph, tiles.expert(i), i[2], i[3])); });
  return [=](Axes i) { return operand.finish(row(i), sums(i[0], i[1], i[2])); };
}

// Back in the order of the pairs, so that only the products know about tiles.
Tensor by_pair(Graph& graph, const std::string& hint, const Choice& choice, const Tiles& tiles, int64_t width,
               const ir::Formula& value, ir::Type type = ir::Type::kF32) {
  Tensor result = graph.allocate(hint, {choice.pairs, width}, type);
  graph.scatter(hint, {tiles.count, tiles.size, width},
                [&](Axes i) { return std::vector<Assignment>{{result.name, {tiles.pair(i), i[2]}, value(i)}}; });
  return result;
}

}  // namespace

Tensor mix_experts(Graph& graph, const Tensor& x, const Choice& choice, const Experts& experts) {
  const Holds holds = [&](const Expr& expert) { return experts.gate.holds(graph, expert); };
  const Tiles tiles = graph.count->bounds.high <= kMostUnsorted
                          ? one_pair_each(choice, holds)
                          : sorted_by_expert(graph, choice, experts.gate.matrices, holds);
  const ir::Formula gate = grouped_linear(graph, "gates", x, choice.per_token, choice, tiles, experts.gate);
  const ir::Formula up = grouped_linear(graph, "ups", x, choice.per_token, choice, tiles, experts.up);
  const Tensor gated = by_pair(
      graph, "gated", choice, tiles, experts.gate.rows, [&](Axes i) { return swiglu(gate(i), up(i)); }, experts.gated);
  const Tensor outputs = by_pair(graph, "outputs", choice, tiles, experts.down.rows,
                                 grouped_linear(graph, "downs", gated, 1, choice, tiles, experts.down));
  return graph.compute("mixture", {graph.count, experts.down.rows}, [&](Axes i) {
    Expr sum = 0.0F;
    for (int64_t k = 0; k < choice.per_token; ++k) {
      const Expr pair = i[0] * choice.per_token + k;
      sum = sum + select(holds(choice.expert(pair)), choice.weigh(pair, outputs(pair, i[1])), 0);
    }
    return sum;
  });
}

}  // namespace treadle::ops
