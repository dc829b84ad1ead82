#include "ops/latent_attention.h"

#include "ops/operand.h"

namespace treadle::ops {
namespace {

using ir::Assignment;
using ir::Axes;
using ir::Expr;
using ir::Graph;
using ir::Tensor;

// Each head's share of x times its own matrix. Head h fills `into` from column h * into.width() / heads on.
void by_head(Graph& graph, const std::string& hint, const Tensor& x, const Weight& stack, bool transposed,
             const Tensor& into) {
  const int64_t depth = x.width() / stack.matrices;
  const int64_t width = transposed ? stack.columns : stack.rows;
  // Groups of bytes would not line up with a transposed matrix's, so x is rounded only to f16.
  const bool rounds = graph.operand_type == ir::Type::kF16 && depth % 16 == 0;
  const Operand operand(graph, x, {.columns = x.width(), .format = find_format(rounds ? "f16" : "f32")});
  const Tensor sums = graph.reduce(hint, ir::Reducer::kSum, {stack.matrices, graph.count, width, depth}, [&](Axes i) {
    return operand.term(i[1], i[0] * depth + i[3],
                        transposed ? stack.at(graph, i[0], i[3], i[2]) : stack.at(graph, i[0], i[2], i[3]));
  });
  graph.scatter(hint, {stack.matrices, graph.count, width}, [&](Axes i) {
    return std::vector<Assignment>{{into.name,
                                    {i[1], i[0] * (into.width() / stack.matrices) + i[2]},
                                    fitted(operand.finish(i[1], sums(i[0], i[1], i[2])), into)}};
  });
}

void append_latent(Graph& graph, const LatentInputs& inputs, const Cached& cache, const Sequences& sequences,
                   const Rotation& by) {
  const int64_t latent = inputs.latent.width();
  const auto slot = [&](const Expr& token, const Expr& d) {
    return sequences.slot(token, sequences.position(token), 0, d);
  };
  if (cache.format != nullptr) {
    const ir::Formula key = rotated(inputs.turning_key, by);
    const auto joined = [&](Axes i) {
      return select(i[2] < latent, inputs.latent(i[0], min(i[2], latent - 1)),
                    key(std::vector{i[0], i[1], max(i[2] - latent, 0)}));
    };
    store_scaled(graph, {{&cache, joined}}, [&](Axes i) { return slot(i[0], i[2]); });
    return;
  }
  const Tensor& into = cache.elements;
  scatter_rotated(graph, inputs.turning_key, by, into,
                  [&](const Expr& token, const Expr&, const Expr& d) { return slot(token, d + latent); });
  graph.scatter("append", {graph.count, latent}, [&](Axes i) {
    return std::vector<Assignment>{{into.name, slot(i[0], i[1]), fitted(inputs.latent(i[0], i[1]), into)}};
  });
}

}  // namespace

Tensor attend_latent(Graph& graph, const LatentInputs& inputs, const Expansion& expansion, const Cached& cache,
                     const Sequences& sequences, const Rotation& by, float scale) {
  const int64_t heads = expansion.values.matrices;
  const int64_t latent = inputs.latent.width();
  append_latent(graph, inputs, cache, sequences, by);

  const Tensor queries = graph.allocate("absorbed", {graph.count, heads * cache.width()}, sequences.query_type);
  scatter_rotated(graph, inputs.turning_queries, by, queries, [&](const Expr& token, const Expr& head, const Expr& d) {
    return std::vector{token, head * cache.width() + latent + d};
  });
  by_head(graph, "absorb", inputs.queries, expansion.keys, !expansion.keys_transposed, queries);

  Cached values = cache;
  values.elements.extents.back() = latent;
  const Tensor mixed = attend(graph, queries, {cache, values}, sequences, scale);
  Tensor result = graph.allocate("expanded", {graph.count, heads * expansion.values.rows});
  by_head(graph, "expand", mixed, expansion.values, false, result);
  return result;
}

}  // namespace treadle::ops
