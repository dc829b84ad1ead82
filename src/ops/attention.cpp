#include "ops/attention.h"

#include <algorithm>

#include "ops/mix.h"

namespace treadle::ops {
namespace {

using ir::Assignment;
using ir::Axes;
using ir::Expr;
using ir::Graph;
using ir::Tensor;

}  // namespace

Expr fitted(const Expr& value, const Tensor& into) {
  constexpr float kLargestHalf = 65504;
  return into.type == ir::Type::kF16 ? min(max(value, -kLargestHalf), kLargestHalf) : value;
}

void scatter_rotated(Graph& graph, const Halves& x, const Rotation& by, const Tensor& into,
                     const std::function<std::vector<Expr>(const Expr&, const Expr&, const Expr&)>& place) {
  const int64_t half = by.cosine.width();
  graph.scatter("rotate", {graph.count, x.first.width()}, [&](Axes i) {
    const Expr pair = i[1] % half;
    const Expr a = x.first(i[0], i[1]);
    const Expr b = x.second(i[0], i[1]);
    const Expr cosine = by.cosine(i[0], pair);
    const Expr sine = by.sine(i[0], pair);
    return std::vector<Assignment>{
        {into.name, place(i[0], i[1] / half, pair), fitted(a * cosine - b * sine, into)},
        {into.name, place(i[0], i[1] / half, pair + half), fitted(b * cosine + a * sine, into)}};
  });
}

Expr Sequences::position(const Expr& token) const {
  // The clamp gives the simplifier bounds, and keeps a stale entry harmless.
  const Expr given = min(max(positions(one_sequence ? 0 : token), 0), max_length - 1);
  return one_sequence ? given + token : given;
}

std::vector<Expr> Sequences::slot(const Expr& token, const Expr& position, const Expr& head, const Expr& d) const {
  return {page_table(one_sequence ? 0 : token, position / page_tokens), head, position % page_tokens, d};
}

Rotation rotation(Graph& graph, const Sequences& sequences, const Tensor& frequencies, float magnitude) {
  const std::vector<Expr> extents = {graph.count, frequencies.width()};
  const Rotation result{graph.allocate("cosine", extents), graph.allocate("sine", extents)};
  graph.scatter("rotation", {extents.begin(), extents.end()}, [&](Axes i) {
    const Expr angle = to_float(sequences.position(i[0])) * frequencies(i[1]);
    return std::vector<Assignment>{{result.cosine.name, {i[0], i[1]}, cos(angle) * magnitude},
                                   {result.sine.name, {i[0], i[1]}, sin(angle) * magnitude}};
  });
  return result;
}

ir::Formula rotated(const Halves& x, const Rotation& by) {
  return [=, half = by.cosine.width()](Axes i) {
    const Expr pair = i[2] % half;
    const Expr a = x.first(i[0], i[1] * half + pair);
    const Expr b = x.second(i[0], i[1] * half + pair);
    return select(i[2] < half, a, b) * by.cosine(i[0], pair) + select(i[2] < half, -b, a) * by.sine(i[0], pair);
  };
}

Tensor rotate(Graph& graph, const Halves& x, const Rotation& by, ir::Type type) {
  const Tensor result = graph.allocate("rotated", {graph.count, 2 * x.first.width()}, type);
  scatter_rotated(graph, x, by, result, [&](const Expr& token, const Expr& head, const Expr& d) {
    return std::vector{token, head * (2 * by.cosine.width()) + d};
  });
  return result;
}

void append(Graph& graph, const KvCache& cache, const Sequences& sequences, const Halves& keys, const Rotation& by,
            const Tensor& values) {
  const auto place = [&](const Expr& token, const Expr& head, const Expr& d) {
    return sequences.slot(token, sequences.position(token), head, d);
  };
  const int64_t head_dim = cache.values.width();
  if (cache.keys.format != nullptr) {
    const auto by_head = [&](Axes i) { return values(i[0], i[1] * head_dim + i[2]); };
    store_scaled(graph, {{&cache.keys, rotated(keys, by)}, {&cache.values, by_head}},
                 [&](Axes i) { return place(i[0], i[1], i[2]); });
    return;
  }
  scatter_rotated(graph, keys, by, cache.keys.elements, place);
  const Tensor& into = cache.values.elements;
  graph.scatter("append", {graph.count, values.width()}, [&](Axes i) {
    return std::vector<Assignment>{
        {into.name, place(i[0], i[1] / head_dim, i[1] % head_dim), fitted(values(i[0], i[1]), into)}};
  });
}

Tensor attend(Graph& graph, const Tensor& queries, const KvCache& cache, const Sequences& sequences,
              const Scoring& scoring) {
  const Expr tokens = graph.count;
  const int64_t heads = cache.keys.heads();
  const int64_t head_dim = cache.keys.width();
  const int64_t value_dim = cache.values.width();
  const int64_t sharing = queries.width() / (heads * head_dim);
  // Axes: token, cached head, query head among those that share it, then a position or an element.
  const auto head = [&](Axes i) { return i[1] * sharing + i[2]; };
  const ir::Extent length([&](Axes i) {
    return min(sequences.position(sequences.one_sequence ? tokens - 1 : i[0]) + 1,
               std::min(sequences.max_length, sequences.longest));
  });

  const auto element_of = [&](const Cached& cached) {
    return [&](Axes i, const Expr& j, const Expr& d) { return cached.at(sequences.slot(i[0], j, i[1], d)); };
  };
  const auto query = [&](Axes i, const Expr& d) { return queries(i[0], head(i) * head_dim + d); };
  const auto sees = [&](Axes i, const Expr& j) {
    const Expr seen = sequences.one_sequence ? j <= sequences.position(i[0]) : ir::boolean(true);
    return scoring.window != 0 ? seen & (sequences.position(i[0]) - scoring.window < j) : seen;
  };
  const Mixture sums = mix(graph,
                           {{tokens, heads, sharing},
                            length,
                            head_dim,
                            value_dim,
                            query,
                            element_of(cache.keys),
                            element_of(cache.values),
                            sees},
                           scoring);

  const Tensor result = graph.allocate("attended", {tokens, heads * sharing * value_dim});
  graph.scatter("attended", {tokens, heads, sharing, value_dim}, [&](Axes i) {
    const Expr value = sums.mixed(i[0], i[1], i[2], i[3]) * (Expr(1.0F) / sums.total(i[0], i[1], i[2]));
    return std::vector<Assignment>{{result.name, {i[0], head(i) * value_dim + i[3]}, value}};
  });
  return result;
}

}  // namespace treadle::ops
