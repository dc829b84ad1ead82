// Attention over a paged cache, written as the plain formula. The schedule makes it a running pass.
#pragma once

#include <functional>

#include "ir/graph.h"
#include "ops/cache_format.h"

namespace treadle::ops {

// Which sequence each of the graph's tokens belongs to, and where.
struct Sequences {
  ir::Tensor positions;   // of the first token if `one_sequence`, else of each
  ir::Tensor page_table;  // [sequence, page of the sequence]
  bool one_sequence = false;
  int64_t page_tokens = 1;
  int64_t max_length = 1;
  int64_t longest = INT32_MAX;           // that this graph is run on; a short limit allows a simpler schedule
  ir::Type query_type = ir::Type::kF32;  // with kF16, attention can use matrix instructions

  ir::Expr position(const ir::Expr& token) const;
  // The cache's indices for element `d` of `head`, at `position` in the sequence of `token`.
  std::vector<ir::Expr> slot(const ir::Expr& token, const ir::Expr& position, const ir::Expr& head,
                             const ir::Expr& d) const;
};

struct KvCache {
  Cached keys;
  Cached values;
};

// The cosine and sine of each token's position times each frequency, both multiplied by `magnitude`.
struct Rotation {
  ir::Tensor cosine;
  ir::Tensor sine;
};
Rotation rotation(ir::Graph& graph, const Sequences& sequences, const ir::Tensor& frequencies, float magnitude = 1);

// The two members of each pair that RoPE turns, both [tokens, heads * head_dim / 2]. As two products of one shape,
// they meet in one thread, and the rotation is a plain epilogue.
struct Halves {
  ir::Tensor first;
  ir::Tensor second;
};

// `value`, kept within what `into` can hold. An f16 that overflowed would turn into a NaN further on.
ir::Expr fitted(const ir::Expr& value, const ir::Tensor& into);
// Stores each turned pair at `place(token, head, element)`.
void scatter_rotated(
    ir::Graph& graph, const Halves& x, const Rotation& by, const ir::Tensor& into,
    const std::function<std::vector<ir::Expr>(const ir::Expr&, const ir::Expr&, const ir::Expr&)>& place);
// The same as a formula of [token, head, element].
ir::Formula rotated(const Halves& x, const Rotation& by);

// Gives [tokens, heads * head_dim].
ir::Tensor rotate(ir::Graph& graph, const Halves& x, const Rotation& by, ir::Type type);

// Writes the rotated keys, and the values, at each token's position.
void append(ir::Graph& graph, const KvCache& cache, const Sequences& sequences, const Halves& keys, const Rotation& by,
            const ir::Tensor& values);
struct Scoring {
  // Implicit, since most models have only this.
  Scoring(float scale) : scale(scale) {}
  float scale;
  float soft_cap = 0;  // if not 0, a score s becomes soft_cap * tanh(s / soft_cap)
  int64_t window = 0;  // if not 0, a token sees this many, itself included
};
// Causal attention of queries [tokens, heads * head_dim]. The cache may have fewer heads, and narrower values.
ir::Tensor attend(ir::Graph& graph, const ir::Tensor& queries, const KvCache& cache, const Sequences& sequences,
                  const Scoring& scoring);

}  // namespace treadle::ops
