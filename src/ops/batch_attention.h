// Attention between the tokens that a Pairing pairs, and its gradients. Tensors are [a token's indices..., head,
// element], and keys and values may have fewer heads than queries. Nothing here has a value for each pair of tokens.
#pragma once

#include "ops/mix.h"
#include "ops/pairing.h"

namespace treadle::ops {

struct BatchAttention {
  ir::Tensor queries;
  Cached keys;
  Cached values;
  float scale = 1;
  bool causal = false;  // aligned to the last token
  ir::Tensor result;
  ir::Tensor logsumexp;  // of each row's scores, if it has a name
};

// Writes the result and the logsumexp. A row that sees no key gives zeros, and minus infinity.
// Without `has_heads`, keys and values have one head, and no dimension for it.
void attend_batch(ir::Graph& graph, const BatchAttention& attention, const Pairing& pairing, bool has_heads = true);

struct AttentionGradients {
  ir::Tensor result;
  ir::Tensor logsumexp;  // if it has a name
  // These are written.
  ir::Tensor queries;
  ir::Tensor keys;
  ir::Tensor values;
  ir::Tensor mean;  // a row's weighted mean of its weights' gradients, which the others need
};

// Each of the three gradients is a pass of its own that makes the scores again, so no two groups add to one element.
void attend_backward(ir::Graph& graph, const BatchAttention& attention, const AttentionGradients& gradients,
                     const Pairing& by_query, const Pairing& by_key);

}  // namespace treadle::ops
