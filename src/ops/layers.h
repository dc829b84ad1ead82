// The operators of a transformer, on activations of shape [tokens, width].
#pragma once

#include "ir/graph.h"
#include "ops/attention.h"
#include "ops/weight.h"

namespace treadle::ops {

// Row ids[t] of `table` for each of the graph's tokens.
ir::Tensor embed(ir::Graph& graph, const ir::Tensor& ids, const Weight& table);
// Row rows[t] of x for each of the graph's tokens.
ir::Tensor gather_rows(ir::Graph& graph, const ir::Tensor& x, const ir::Tensor& rows);
void copy(ir::Graph& graph, const ir::Tensor& from, const ir::Tensor& to);

ir::Tensor add(ir::Graph& graph, const ir::Tensor& a, const ir::Tensor& b);
ir::Tensor add_bias(ir::Graph& graph, const ir::Tensor& x, const Weight& bias);
ir::Tensor multiply(ir::Graph& graph, const ir::Tensor& x, float factor);
// cap * tanh(x / cap)
ir::Tensor soft_cap(ir::Graph& graph, const ir::Tensor& x, float cap);

// The normed values are multiplied by `offset` + `scale`.
ir::Tensor rms_norm(ir::Graph& graph, const ir::Tensor& x, const Weight& scale, float epsilon, float offset = 0);
// The same for each head. `scale` has a head's size, and its first half belongs to x.first.
Halves rms_norm_heads(ir::Graph& graph, const Halves& x, const Weight& scale, float epsilon, float offset = 0);
ir::Tensor layer_norm(ir::Graph& graph, const ir::Tensor& x, const Weight& scale, const Weight& bias, float epsilon);

// In its approximation by tanh.
ir::Tensor gelu(ir::Graph& graph, const ir::Tensor& x);
// gelu(gate) * up
ir::Tensor geglu(ir::Graph& graph, const ir::Tensor& gate, const ir::Tensor& up);
// silu(gate) * up
ir::Expr swiglu(const ir::Expr& gate, const ir::Expr& up);
ir::Tensor swiglu(ir::Graph& graph, const ir::Tensor& gate, const ir::Tensor& up);

// x times the transposed weight. operand.h says how x is rounded.
ir::Tensor linear(ir::Graph& graph, const std::string& hint, const ir::Tensor& x, const Weight& weight);

// The index of the first largest entry of each of the graph's rows, or the width if it has none.
ir::Tensor argmax(ir::Graph& graph, const ir::Tensor& x);

}  // namespace treadle::ops
