// A mixture of experts: choosing them, sorting tokens by expert, and the grouped products. All run on the device.
#pragma once

#include <optional>

#include "ir/graph.h"
#include "ops/softmax.h"
#include "ops/weight.h"

namespace treadle::ops {

struct Routing {
  int64_t chosen = 1;    // experts for each token
  bool sigmoid = false;  // or else a softmax makes the scores
  // Added to the scores for choosing, but not for weighing.
  std::optional<Weight> bias;
  // Experts come in this many groups, ranked by their best score or the sum of their best two.
  int64_t groups = 1;
  int64_t kept_groups = 1;
  bool ranks_by_two = false;
  bool normalizes = false;  // the chosen scores, so that they sum to `scale`
  float scale = 1;
};

// Each token's experts, at [token, place], the best first. Of equal scores, the first wins.
struct Ranking {
  Scores expert;
  Scores weight;
};
Ranking rank_experts(ir::Graph& graph, const ir::Tensor& logits, const Routing& routing);

// A pair is a token with one of its experts. They are numbered token by token.
struct Choice {
  ir::Expr pairs;
  std::function<ir::Expr(const ir::Expr& pair)> expert;
  // The share that a value of the pair's has in its token's sum.
  std::function<ir::Expr(const ir::Expr& pair, const ir::Expr& value)> weigh;
  int64_t per_token = 1;
};

Choice route(ir::Graph& graph, const ir::Tensor& logits, const Routing& routing);

// Stacks, with a matrix for each expert.
struct Experts {
  Weight gate;
  Weight up;
  Weight down;
  ir::Type gated = ir::Type::kF32;  // of the input of `down`
};

// The weighted sum of the chosen experts' SwiGLU networks. Only those experts' weights are read.
ir::Tensor mix_experts(ir::Graph& graph, const ir::Tensor& x, const Choice& choice, const Experts& experts);

}  // namespace treadle::ops
