#include "ops/layers.h"

#include "support/arithmetic.h"

namespace treadle::ops {
namespace {

using ir::Axes;
using ir::Expr;
using ir::Graph;
using ir::Reducer;
using ir::Tensor;

constexpr int64_t kActivationGroup = 32;

Tensor map(Graph& graph, const std::string& hint, const Tensor& like, const ir::Formula& formula) {
  return graph.compute(hint, {like.extents[0], like.extents[1]}, formula);
}

Expr plus(const Expr& x, float offset) { return offset == 0 ? x : x + offset; }

Expr gelu_of(const Expr& x) {
  // (1 + tanh(u)) / 2 is the logistic function of 2u.
  constexpr float kTwiceRootOfTwoOverPi = 1.5957691216F;
  return x / (exp((x + x * x * x * 0.044715F) * -kTwiceRootOfTwoOverPi) + 1);
}

// x, padded with zeros to `width`, as its rounding to 8 bits decodes.
std::function<Expr(const Expr&, const Expr&)> rounded_to_bytes(Graph& graph, const Tensor& x, int64_t width) {
  const Expr tokens = x.extents[0];
  const auto padded = [&](const Expr& t, const Expr& k) { return select(k < x.width(), x(t, k), 0); };
  // The floor keeps the reciprocal finite for a group of zeros.
  const Tensor step = graph.reduce(
      "step", Reducer::kMax, {tokens, width / kActivationGroup, kActivationGroup},
      [&](Axes i) { return abs(padded(i[0], i[1] * kActivationGroup + i[2])) * (1.0F / 127); }, 1e-30F);
  const Tensor bytes = graph.compute(
      "bytes", {tokens, width},
      [&](Axes i) { return to_int(round(padded(i[0], i[1]) * (Expr(1.0F) / step(i[0], i[1] / kActivationGroup)))); },
      ir::Type::kI8);
  return [=](const Expr& t, const Expr& k) { return to_float(bytes(t, k)) * step(t, k / kActivationGroup); };
}

// Each token is scaled to fit, so no activation overflows.
Tensor linear_on_halves(Graph& graph, const std::string& hint, const Tensor& x, const Weight& weight) {
  constexpr float kLargest = 1024;
  const Expr tokens = x.extents[0];
  const int64_t width = round_up(weight.columns, kActivationGroup);
  const Tensor step = graph.reduce(
      "step", Reducer::kMax, {tokens, x.width()}, [&](Axes i) { return abs(x(i[0], i[1])) * (1 / kLargest); }, 1e-30F);
  const Tensor halves = graph.compute(
      "halves", {tokens, width},
      [&](Axes i) { return select(i[1] < x.width(), x(i[0], i[1]) * (Expr(1.0F) / step(i[0])), 0); }, ir::Type::kF16);
  const Tensor sums = graph.reduce(hint, Reducer::kSum, {tokens, weight.rows, width}, [&](Axes i) {
    return halves(i[0], i[2]) * select(i[2] < weight.format->padded(weight.columns), weight.at(graph, i[1], i[2]), 0);
  });
  return map(graph, "scaled", sums, [&](Axes i) { return sums(i[0], i[1]) * step(i[0]); });
}

}  // namespace

Tensor embed(Graph& graph, const Tensor& ids, const Weight& table) {
  return graph.compute("embed", {graph.count, table.columns}, [&](Axes i) { return table.at(graph, ids(i[0]), i[1]); });
}

Tensor gather_rows(Graph& graph, const Tensor& x, const Tensor& rows) {
  return graph.compute("gather", {graph.count, x.width()}, [&](Axes i) { return x(rows(i[0]), i[1]); });
}

void copy(Graph& graph, const Tensor& from, const Tensor& to) {
  graph.scatter(to.name, {from.extents.begin(), from.extents.end()}, [&](Axes i) {
    const std::vector<Expr> indices(i.begin(), i.end());
    return std::vector<ir::Assignment>{{to.name, indices, from.at(indices)}};
  });
}

Tensor add(Graph& graph, const Tensor& a, const Tensor& b) {
  return map(graph, "sum", a, [&](Axes i) { return a(i[0], i[1]) + b(i[0], i[1]); });
}

Tensor add_bias(Graph& graph, const Tensor& x, const Weight& bias) {
  return map(graph, "biased", x, [&](Axes i) { return x(i[0], i[1]) + bias.at(graph, i[1], 0); });
}

Tensor multiply(Graph& graph, const Tensor& x, float factor) {
  return map(graph, "multiplied", x, [&](Axes i) { return x(i[0], i[1]) * factor; });
}

Tensor soft_cap(Graph& graph, const Tensor& x, float cap) {
  return map(graph, "capped", x, [&](Axes i) { return cap - 2 * cap / (exp(x(i[0], i[1]) * (2 / cap)) + 1); });
}

Tensor rms_norm(Graph& graph, const Tensor& x, const Weight& scale, float epsilon, float offset) {
  const Tensor squares = graph.reduce("squares", Reducer::kSum, {x.extents[0], x.width()},
                                      [&](Axes i) { return x(i[0], i[1]) * x(i[0], i[1]); });
  return map(graph, "normed", x, [&](Axes i) {
    return x(i[0], i[1]) * (Expr(1.0F) / sqrt(squares(i[0]) / x.width() + epsilon)) *
           plus(scale.at(graph, i[1], 0), offset);
  });
}

Halves rms_norm_heads(Graph& graph, const Halves& x, const Weight& scale, float epsilon, float offset) {
  const int64_t half = scale.rows / 2;
  const Tensor squares =
      graph.reduce("squares", Reducer::kSum, {x.first.extents[0], x.first.width() / half, half}, [&](Axes i) {
        const Expr first = x.first(i[0], i[1] * half + i[2]);
        const Expr second = x.second(i[0], i[1] * half + i[2]);
        return first * first + second * second;
      });
  const auto normed = [&](const Tensor& member, int64_t start) {
    return map(graph, "normed", member, [&](Axes i) {
      return member(i[0], i[1]) * (Expr(1.0F) / sqrt(squares(i[0], i[1] / half) / scale.rows + epsilon)) *
             plus(scale.at(graph, i[1] % half + start, 0), offset);
    });
  };
  return {normed(x.first, 0), normed(x.second, half)};
}

Tensor layer_norm(Graph& graph, const Tensor& x, const Weight& scale, const Weight& bias, float epsilon) {
  const Tensor total =
      graph.reduce("total", Reducer::kSum, {x.extents[0], x.width()}, [&](Axes i) { return x(i[0], i[1]); });
  const Tensor centred = map(graph, "centred", x, [&](Axes i) { return x(i[0], i[1]) - total(i[0]) / x.width(); });
  return add_bias(graph, rms_norm(graph, centred, scale, epsilon), bias);
}

Tensor gelu(Graph& graph, const Tensor& x) {
  return map(graph, "gelu", x, [&](Axes i) { return gelu_of(x(i[0], i[1])); });
}

Tensor geglu(Graph& graph, const Tensor& gate, const Tensor& up) {
  return map(graph, "gated", gate, [&](Axes i) { return gelu_of(gate(i[0], i[1])) * up(i[0], i[1]); });
}

Tensor swiglu(Graph& graph, const Tensor& gate, const Tensor& up) {
  return map(graph, "gated", gate, [&](Axes i) {
    const Expr g = gate(i[0], i[1]);
    return g / (exp(-g) + 1) * up(i[0], i[1]);
  });
}

Tensor linear(Graph& graph, const std::string& hint, const Tensor& x, const Weight& weight) {
  if (graph.operand_type == ir::Type::kF16 && weight.format->fields[0].type != ir::Type::kF32) {
    return linear_on_halves(graph, hint, x, weight);
  }
  const int64_t width = weight.format->padded(weight.columns);
  std::function<Expr(const Expr&, const Expr&)> input = x;
  if (weight.format->is_quantized()) input = rounded_to_bytes(graph, x, width);
  return graph.reduce(hint, Reducer::kSum, {x.extents[0], weight.rows, width},
                      [&](Axes i) { return input(i[0], i[2]) * weight.at(graph, i[1], i[2]); });
}

Tensor argmax(Graph& graph, const Tensor& x) {
  const Tensor largest =
      graph.reduce("largest", Reducer::kMax, {graph.count, x.width()}, [&](Axes i) { return x(i[0], i[1]); });
  return graph.reduce("argmax", Reducer::kMin, {graph.count, x.width()},
                      [&](Axes i) { return select(equal(x(i[0], i[1]), largest(i[0])), i[1], x.width()); });
}

}  // namespace treadle::ops
