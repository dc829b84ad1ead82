#include "ops/batch_attention.h"

#include <algorithm>

#include "ops/functions.h"

namespace treadle::ops {
namespace {

using ir::Assignment;
using ir::Axes;
using ir::Expr;
using ir::Extent;
using ir::Graph;
using ir::Reducer;
using ir::Tensor;

int64_t heads_of(const Tensor& tensor) { return tensor.extents[tensor.extents.size() - 2]->integer; }
Indices all_of(Axes i) { return {i.begin(), i.end()}; }

// Stores one value for each point of `extents`, where the pairing has a row.
void store_rows(Graph& graph, const Pairing& pairing, const std::vector<Extent>& extents, const Tensor& into,
                const std::function<Indices(Axes)>& place, const ir::Formula& value) {
  graph.scatter("attended", extents, [&](Axes i) { return std::vector<Assignment>{{into.name, place(i), value(i)}}; });
  ir::Definition& stores = graph.definitions.back();
  stores.block.guard = pairing.exists(variables_of(stores.spatial));
}

// One side's rows, as they meet the other's in the backward pass. Indices are those of a token and a head.
struct Meeting {
  const Pairing& pairing;
  bool by_query = true;
  std::vector<Extent> rows;
  Extent length;
  std::function<Indices(Axes)> own;
  std::function<Indices(Axes, const Expr&)> other;
  std::function<Expr(Axes, const Expr&)> sees;
};

// Rows are [token of the run, run, head of the keys, query head among those that share it].
Meeting queries_meet_keys(const BatchAttention& attention, const Pairing& pairing, bool has_heads) {
  const int64_t heads = has_heads ? heads_of(attention.keys.elements) : 1;
  const int64_t sharing = heads_of(attention.queries) / heads;
  const bool masks = attention.causal && as_integer(pairing.run_tokens) != 1;
  return {pairing,
          true,
          {pairing.run_tokens, pairing.runs, heads, sharing},
          Extent(pairing.length),
          [&, sharing](Axes i) { return followed(pairing.own(i), {i[2] * sharing + i[3]}); },
          [&, has_heads](Axes i, const Expr& j) {
            return has_heads ? followed(pairing.other(i, j), {i[2]}) : pairing.other(i, j);
          },
          [&, masks](Axes i, const Expr& j) { return masks ? j <= pairing.diagonal(i) : ir::boolean(true); }};
}

// Rows are [token of the run, run, head]. The pass takes each query token with all the heads that share this one.
Meeting keys_meet_queries(const BatchAttention& attention, const Pairing& pairing) {
  const int64_t heads = heads_of(attention.keys.elements);
  const int64_t sharing = heads_of(attention.queries) / heads;
  return {pairing,
          false,
          {pairing.run_tokens, pairing.runs, heads},
          Extent([&, sharing](Axes i) { return pairing.length(i) * sharing; }),
          [&](Axes i) { return followed(pairing.own(i), {i[2]}); },
          [&, sharing](Axes i, const Expr& j) {
            return followed(pairing.other(i, j / sharing), {i[2] * sharing + j % sharing});
          },
          [&, sharing](Axes i, const Expr& j) {
            return attention.causal ? pairing.diagonal(i) * sharing <= j : ir::boolean(true);
          }};
}

void store_mean(Graph& graph, const BatchAttention& attention, const AttentionGradients& gradients) {
  const Indices& extents = gradients.mean.extents;
  const bool is_packed = extents.size() == 2;
  const Expr tokens = is_packed ? extents[0] : min(extents[0] * extents[1], ir::View::kMostPlaces);
  const auto place = [&](Axes i) {
    return is_packed ? Indices{i[0], i[1]} : Indices{i[0] / extents[1], i[0] % extents[1], i[1]};
  };
  const Tensor sums =
      graph.reduce("mean", Reducer::kSum, {tokens, extents.back(), attention.result.width()}, [&](Axes i) {
        return attention.result.at(followed(place(i), {i[2]})) * gradients.result.at(followed(place(i), {i[2]}));
      });
  graph.scatter("mean", {tokens, extents.back()}, [&](Axes i) {
    const Expr sum = sums(i[0], i[1]);
    const Expr mean = gradients.logsumexp.name.empty() ? sum : sum - gradients.logsumexp.at(place(i));
    return std::vector<Assignment>{{gradients.mean.name, place(i), mean}};
  });
}

// into[row] = the sum over the other side of weight * operand. The weight is the softmax's own, or with
// `through_scores` the gradient of the score.
void store_gradient(Graph& graph, const BatchAttention& attention, const AttentionGradients& gradients,
                    const Meeting& meeting, bool through_scores, const Tensor& operand, const Tensor& into) {
  const size_t rank = meeting.rows.size();
  // Sums of one depth share their loops.
  const int64_t depth = std::max(attention.queries.width(), through_scores ? attention.result.width() : 0);
  const auto products = [&](const std::string& hint, const Tensor& of_query, const Tensor& of_key) {
    return graph.reduce(hint, Reducer::kSum, followed(meeting.rows, {meeting.length, depth}), [&](Axes i) {
      const auto padded = [&](const Tensor& tensor, const Indices& place) {
        return select(i.back() < tensor.width(), tensor.at(followed(place, {i.back()})), 0);
      };
      return padded(meeting.by_query ? of_query : of_key, meeting.own(i)) *
             padded(meeting.by_query ? of_key : of_query, meeting.other(i, i[rank]));
    });
  };
  const Tensor scores = products("scores", attention.queries, attention.keys.elements);
  const Tensor slopes = through_scores ? products("slopes", gradients.result, attention.values.elements) : Tensor();
  const Tensor sums =
      graph.reduce("gradient", Reducer::kSum, followed(meeting.rows, {into.width(), meeting.length}), [&](Axes i) {
        const Indices pair = followed(all_of(i.first(rank)), {i.back()});
        const Indices other = meeting.other(i, i.back());
        const Indices query = meeting.by_query ? meeting.own(i) : other;
        Expr weight = exp(scores.at(pair) * attention.scale - attention.logsumexp.at(query));
        if (through_scores) weight = weight * (slopes.at(pair) - gradients.mean.at(query));
        return select(meeting.sees(i, i.back()), weight, 0) * operand.at(followed(other, {i[rank]}));
      });
  store_rows(
      graph, meeting.pairing, followed(meeting.rows, {into.width()}), into,
      [&](Axes i) { return followed(meeting.own(i), {i.back()}); },
      [&](Axes i) { return sums.at(all_of(i)) * (through_scores ? attention.scale : 1.0F); });
}

}  // namespace

void attend_batch(Graph& graph, const BatchAttention& attention, const Pairing& pairing, bool has_heads) {
  const Meeting meeting = queries_meet_keys(attention, pairing, has_heads);
  const auto element_of = [&](const Cached& cached) {
    return [&](Axes i, const Expr& j, const Expr& d) { return cached.at(followed(meeting.other(i, j), {d})); };
  };
  const auto own = [&](Axes i, const Expr& d) { return followed(meeting.own(i), {d}); };
  const Mixture sums = mix(graph,
                           {.rows = meeting.rows,
                            .length = meeting.length,
                            .depth = attention.queries.width(),
                            .width = attention.result.width(),
                            .query = [&](Axes i, const Expr& d) { return attention.queries.at(own(i, d)); },
                            .key = element_of(attention.keys),
                            .value = element_of(attention.values),
                            .sees = meeting.sees},
                           attention.scale);
  if (!attention.logsumexp.name.empty()) {
    store_rows(graph, pairing, meeting.rows, attention.logsumexp, meeting.own,
               [&](Axes i) { return sums.peak.at(all_of(i)) + log(sums.total.at(all_of(i))); });
  }
  store_rows(
      graph, pairing, followed(meeting.rows, {attention.result.width()}), attention.result,
      [&](Axes i) { return own(i, i.back()); },
      [&](Axes i) {
        const Expr total = sums.total.at(all_of(i.first(i.size() - 1)));
        return sums.mixed.at(all_of(i)) * select(equal(total, 0.0F), 0.0F, Expr(1.0F) / total);
      });
}

void attend_backward(Graph& graph, const BatchAttention& attention, const AttentionGradients& gradients,
                     const Pairing& by_query, const Pairing& by_key) {
  store_mean(graph, attention, gradients);
  const Meeting keys = keys_meet_queries(attention, by_key);
  store_gradient(graph, attention, gradients, queries_meet_keys(attention, by_query, true), true,
                 attention.keys.elements, gradients.queries);
  store_gradient(graph, attention, gradients, keys, true, attention.queries, gradients.keys);
  store_gradient(graph, attention, gradients, keys, false, gradients.result, gradients.values);
}

}  // namespace treadle::ops
