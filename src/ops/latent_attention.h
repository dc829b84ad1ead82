// Multi-head latent attention. The cache holds, for each token, one latent vector and one rotated key that all heads
// share. The matrices that would expand the latent to keys and values are applied to the queries and the results
// instead, so this is plain attention with one cached head, whose values are the first part of its keys.
#pragma once

#include "ops/attention.h"
#include "ops/weight.h"

namespace treadle::ops {

struct LatentInputs {
  ir::Tensor queries;  // [tokens, heads * plain width]
  Halves turning_queries;
  ir::Tensor latent;  // normed
  Halves turning_key;
};

// Stacks, with a matrix for each head.
struct Expansion {
  Weight keys;  // [plain width, latent], or else the transpose
  bool keys_transposed = false;
  Weight values;  // [value width, latent]
};

// Appends to `cache`, of [page, 1, token of the page, latent + turning width]. Gives [tokens, heads * value width].
ir::Tensor attend_latent(ir::Graph& graph, const LatentInputs& inputs, const Expansion& expansion, const Cached& cache,
                         const Sequences& sequences, const Rotation& by, float scale);

}  // namespace treadle::ops
