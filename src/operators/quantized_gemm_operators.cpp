// Products with a weight of codes and scales, whose input is either floats or such codes too.
#include "ir/fp8.h"
#include "operators/products.h"
#include "operators/quantized_weight.h"
#include "ops/layers.h"
#include "target/instructions.h"

namespace treadle::operators {
namespace {

using ir::Axes;
using ir::Expr;
using ir::Tensor;

// The input may be copied, a slice at a time.
constexpr int64_t kLargestSlice = 2048;
constexpr int64_t kFp8Group = 128;

constexpr WeightParts kWeightOnly = {"weight", "scales", "zeros"};
constexpr WeightParts kScaled = {"weight", "weight_scales"};

std::vector<Limits> by_rows(const Request& /*request*/, const target::Target& target) {
  if (has_half_instructions(target)) return {{{'M', 1}}, {{'M', 16}}, {{'M', 64}}, {{'M', kLargestSlice}}};
  return {{{'M', 1}}, {{'M', few_rows(target)}}, {{'M', kLargestSlice}}};
}

void check_weight_only(Request& request) { check_weight(request, kWeightOnly, request.extent('K')); }

void weight_only_gemm(Builder& b) {
  // Two bytes, or an f16, hold what a 16-bit input has. An f32 stays whole.
  const bool may_round = b.target.is_gpu() && !b.request.is("x", "float32");
  b.graph.operand_bytes = may_round && b.target.has("int8-dot") && b.most('M') <= few_rows(b.target) ? 2 : 0;
  if (may_round && b.most('M') > 1 && has_half_instructions(b.target)) b.graph.operand_type = ir::Type::kF16;
  const Tensor product = ops::linear(b.graph, "product", b.tensor("x"), quantized_weight(b, kWeightOnly));
  store_product(b, [&](Axes i) { return product(i[0], i[1]); });
}

void check_scaled(Request& request) {
  check_weight(request, kScaled, request.extent('K'));
  if (block_length(request.extent('K'), request.extent('S')) == 0) {
    request.refuse("x_scales has ", request.extent('S'), " numbers for each row, which do not cut the ",
                   request.extent('K'), " columns of x into equal blocks or blocks of 128");
  }
  const std::string_view type = request.choice("dtype");
  request.set_type("out", runtime::type_named(type));
  if (request.number("dtype") && !request.is("out", type))
    request.refuse("out is ", runtime::type_name(request.type("out")), ", and dtype is ", type);
}

// A scale for a whole row is applied to the sum, and one for a block to each term.
void scaled_gemm(Builder& b) {
  const Tensor x_scales = b.tensor("x_scales");
  const Tensor weight_scales = b.tensor("weight_scales");
  const int64_t depth = b.request.extent('K');
  const int64_t block = block_length(depth, x_scales.width());
  const bool by_token = x_scales.width() == 1;
  const bool by_channel = weight_scales.width() == 1;
  const bool is_fp8 = b.request.is("x", "float8_e4m3fn");
  const ops::Weight weight = quantized_weight(b, by_channel ? WeightParts{"weight"} : kScaled);
  const auto x = [&](const Expr& row, const Expr& k) {
    const Expr code = b.tensor("x")(row, k);
    const Expr value = is_fp8 ? fp8_value(code) : to_float(code);
    return by_token ? value : value * x_scales(row, k / block);
  };

  const bool multiplies_codes = is_fp8 && best_matrix_instruction(b.target, ir::Element::kFP8) != nullptr &&
                                depth % kFp8Group == 0 && block % kFp8Group == 0 &&
                                weight.scales.columns % kFp8Group == 0;
  Tensor product;
  if (b.most('M') > 1 && has_half_instructions(b.target) && !multiplies_codes) {
    b.graph.operand_type = ir::Type::kF16;
    // An f16 holds any code.
    const Tensor input = b.graph.compute(
        "input", {b.extent('M'), depth}, [&](Axes i) { return x(i[0], i[1]); },
        by_token ? ir::Type::kF16 : ir::Type::kF32);
    product = ops::linear(b.graph, "product", input, weight);
  } else if (b.most('M') == 1 && is_fp8) {
    // Decoded once, and not for each row of the weight.
    const Tensor input = b.graph.compute("input", {1, depth}, [&](Axes i) { return x(i[0], i[1]); });
    product = ops::linear(b.graph, "product", input, weight);
  } else {
    product = b.graph.reduce("product", ir::Reducer::kSum, {b.extent('M'), weight.rows, depth},
                             [&](Axes i) { return x(i[0], i[2]) * weight.at(b.graph, i[1], i[2]); });
  }
  store_product(b, [&](Axes i) {
    Expr sum = product(i[0], i[1]);
    if (by_token) sum = sum * x_scales(i[0], 0);
    return by_channel ? sum * weight_scales(i[1] / block_length(weight.rows, b.request.extent('R')), 0) : sum;
  });
}

}  // namespace

std::vector<Operator> quantized_gemm_operators() {
  const Parameter bias{"bias", "N", kFloats, Use::kOptionalInput};
  return {{.name = "weight_only_gemm",
           .parameters = {{"x", "MK", kFloats},
                          {"weight", "NC", kCodes},
                          {"scales", "RG", kFloats},
                          {"zeros", "RG", "uint8", Use::kOptionalInput},
                          bias,
                          {"out", "MN", "=x", Use::kOutput}},
           .options = {activation_option()},
           .free_axes = "M",
           .define = weight_only_gemm,
           .complete = check_weight_only,
           .variants = by_rows,
           .sliced_axis = 'M',
           .define_for_empty = store_sum_of_nothing},
          {.name = "scaled_gemm",
           .parameters = {{"x", "MK", "float8_e4m3fn int8"},
                          {"weight", "NK", "=x"},
                          {"x_scales", "MS", kFloats},
                          {"weight_scales", "RG", kFloats},
                          bias,
                          {"out", "MN", kFloats, Use::kOutput}},
           .options = {activation_option(), {"dtype", {"float16", "bfloat16", "float32"}}},
           .free_axes = "M",
           .define = scaled_gemm,
           .complete = check_scaled,
           .variants = by_rows,
           .sliced_axis = 'M',
           .define_for_empty = store_sum_of_nothing}};
}

}  // namespace treadle::operators
