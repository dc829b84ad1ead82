// RMS and layer norms, with what is usually fused to them, and their gradients.
#include "ir/fp8.h"
#include "operators/builder.h"
#include "ops/layers.h"

namespace treadle::operators {
namespace {

using ir::Axes;
using ir::Expr;
using ir::Reducer;
using ir::Tensor;

float epsilon(const Request& request) {
  const double given = request.number("eps").value_or(-1);
  if (given < 0) request.refuse("eps must be a number, and not negative");
  return static_cast<float>(given);
}

void check_epsilon(Request& request) { epsilon(request); }

Tensor rms(Builder& b, const Tensor& x) { return ops::rms_norm(b.graph, x, b.weight("weight"), epsilon(b.request)); }

Tensor layer(Builder& b, const Tensor& x) {
  return ops::layer_norm(b.graph, x, b.weight("weight"), b.weight("bias"), epsilon(b.request));
}

Tensor with_residual(Builder& b) {
  if (!b.has("residual")) return b.tensor("x");
  Tensor sum = ops::add(b.graph, b.tensor("x"), b.tensor("residual"));
  b.store("sum", sum);
  return sum;
}

template <auto kNorm>
void norm(Builder& b) {
  b.store("out", kNorm(b, with_residual(b)));
}

template <auto kNorm>
void quantized_norm(Builder& b) {
  // It keeps the reciprocal finite where a row is all zeros.
  constexpr float kLeastScale = 1e-30F;
  const bool is_fp8 = b.request.is("out", "float8_e4m3fn");
  const Tensor y = kNorm(b, with_residual(b));
  const Tensor largest =
      b.graph.reduce("largest", Reducer::kMax, {b.extent('*'), y.width()}, [&](Axes i) { return abs(y(i[0], i[1])); });
  const auto scale = [&](Axes i) { return max(largest(i[0]) / (is_fp8 ? ir::kLargestFp8 : 127.0F), kLeastScale); };
  b.store("out", [&](Axes i) {
    const Expr steps = y(i[0], i[1]) * (Expr(1.0F) / scale(i));
    return is_fp8 ? fp8_code(steps) : to_int(round(steps));
  });
  b.store("scales", scale);
}

void complete_quantized(Request& request) {
  check_epsilon(request);
  const std::string_view type = request.choice("dtype");
  request.set_type("out", runtime::type_named(type));
  if (!request.is("out", type))
    request.refuse("out is ", runtime::type_name(request.type("out")), ", and dtype is ", type);
  request.set_extent('G', 1);
  if (!request.has("residual")) request.omit("sum");
}

// It also keeps each row's mean and inverse deviation, for the gradients of the weights.
void input_gradient(Builder& b) {
  const Tensor x = b.tensor("x");
  const auto mean_of = [&](const std::string& hint, const ir::Formula& formula) -> ir::Formula {
    const Tensor sum = b.graph.reduce(hint, Reducer::kSum, {b.extent('*'), x.width()}, formula);
    return [=](Axes i) { return sum(i[0]) / x.width(); };
  };
  const auto centre_of = [&](const std::string& hint, const ir::Formula& formula) -> ir::Formula {
    if (b.request.choice("norm") == "layer") return mean_of(hint, formula);
    return [](Axes) { return Expr(0.0F); };
  };
  // The sum of a plain product would be taken for a contraction, and get a launch of its own.
  const auto pull = [&](Axes i) { return fma(b.tensor("gradient")(i[0], i[1]), b.tensor("weight")(i[1]), 0.0F); };
  const ir::Formula mean = centre_of("total", [&](Axes i) { return x(i[0], i[1]); });
  const ir::Formula mean_pull = centre_of("pull", pull);
  const auto centred = [&](Axes i) { return x(i[0], i[1]) - mean(i); };
  const ir::Formula variance = mean_of("squares", [&](Axes i) { return centred(i) * centred(i); });
  const ir::Formula along = mean_of("along", [&](Axes i) { return pull(i) * centred(i); });
  const auto inverse = [&](Axes i) { return Expr(1.0F) / sqrt(variance(i) + epsilon(b.request)); };
  b.store("out", [&](Axes i) {
    return (pull(i) - mean_pull(i) - centred(i) * (along(i) * inverse(i) * inverse(i))) * inverse(i);
  });
  b.graph.scatter("moments", {b.extent('*')}, [&](Axes i) {
    return std::vector<ir::Assignment>{{b.tensor("mean").name, {i[0]}, mean(i)},
                                       {b.tensor("inverse").name, {i[0]}, inverse(i)}};
  });
}

// In parts, since the columns alone are too few to keep a device busy.
void store_sum_of_rows(Builder& b, std::string_view output, const ir::Formula& term) {
  const int64_t parts = b.target.is_gpu() ? 128 : 16;
  const Expr rows = b.extent('*');
  const Tensor partial =
      b.graph.reduce("partial", Reducer::kSum, {parts, b.extent('H'), ceil_div(rows, parts)}, [&](Axes i) {
        const Expr row = i[2] * parts + i[0];
        return select(row < rows, term(std::vector{row, i[1]}), 0);
      });
  b.store(output,
          b.graph.reduce("total", Reducer::kSum, {b.extent('H'), parts}, [&](Axes i) { return partial(i[1], i[0]); }));
}

void weight_gradient(Builder& b) {
  store_sum_of_rows(b, "out", [&](Axes i) {
    const Expr normed = (b.tensor("x")(i[0], i[1]) - b.tensor("mean")(i[0])) * b.tensor("inverse")(i[0]);
    return b.tensor("gradient")(i[0], i[1]) * normed;
  });
}

void bias_gradient(Builder& b) {
  store_sum_of_rows(b, "out", [&](Axes i) { return b.tensor("gradient")(i[0], i[1]); });
}

}  // namespace

std::vector<Operator> norm_operators() {
  const Parameter x{"x", "*H", kFloats};
  const Parameter residual{"residual", "*H", kFloats};
  const Parameter any_residual{"residual", "*H", kFloats, Use::kOptionalInput};
  const Parameter weight{"weight", "H", kFloats};
  const Parameter bias{"bias", "H", kFloats};
  const Parameter out{"out", "*H", "=x", Use::kOutput};
  const Parameter sum{"sum", "*H", "=residual", Use::kOutput};
  const Parameter codes{"out", "*H", "int8 float8_e4m3fn", Use::kOutput};
  const auto for_each_row = [](std::string_view name, Use use) { return Parameter{name, "*", "float32", use}; };
  const Parameter scale{"scales", "*G", "float32", Use::kOutput};
  const Parameter gradient{"gradient", "*H", kFloats};
  const Parameter for_each_column{"out", "H", "float32", Use::kOutput};
  const Option eps{"eps"};
  const Option dtype{"dtype", {"int8", "float8_e4m3fn"}};
  return {{"rms_norm", {x, weight, out}, {eps}, "*", norm<rms>, check_epsilon},
          {"layer_norm", {x, weight, bias, out}, {eps}, "*", norm<layer>, check_epsilon},
          {"add_rms_norm", {x, residual, weight, out, sum}, {eps}, "*", norm<rms>, check_epsilon},
          {"add_layer_norm", {x, residual, weight, bias, out, sum}, {eps}, "*", norm<layer>, check_epsilon},
          {"quantized_rms_norm",
           {x, any_residual, weight, codes, scale, sum},
           {eps, dtype},
           "*",
           quantized_norm<rms>,
           complete_quantized},
          {"quantized_layer_norm",
           {x, any_residual, weight, bias, codes, scale, sum},
           {eps, dtype},
           "*",
           quantized_norm<layer>,
           complete_quantized},
          {"norm_input_gradient",
           {x, weight, gradient, out, for_each_row("mean", Use::kOutput), for_each_row("inverse", Use::kOutput)},
           {eps, {"norm", {"rms", "layer"}}},
           "*",
           input_gradient},
          {"norm_weight_gradient",
           {x, gradient, for_each_row("mean", Use::kInput), for_each_row("inverse", Use::kInput), for_each_column},
           {},
           "*",
           weight_gradient},
          {"norm_bias_gradient", {gradient, for_each_column}, {}, "*", bias_gradient}};
}

}  // namespace treadle::operators
