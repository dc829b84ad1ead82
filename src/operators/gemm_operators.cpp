// Products of matrices.
#include "operators/builder.h"
#include "ops/functions.h"
#include "ops/layers.h"
#include "target/instructions.h"

namespace treadle::operators {
namespace {

using ir::Axes;
using ir::Expr;

constexpr int64_t kLargestSlice = 8192;

std::vector<Limits> by_rows(const Request& /*request*/, const target::Target& target) {
  if (!target.is_gpu()) return {{{'M', 1}}, {{'M', kLargestSlice}}};
  return {{{'M', 1}}, {{'M', 32}}, {{'M', kLargestSlice}}};
}

void finish(Builder& b, const ir::Formula& product) {
  b.store("out", [&](Axes i) {
    return ops::activate(b.request.choice("activation"),
                         b.has("bias") ? product(i) + b.tensor("bias")(i[1]) : product(i));
  });
}

void gemm(Builder& b) {
  if (b.request.is("x", "float16") && b.most('M') > 1 &&
      best_matrix_instruction(b.target, ir::Element::kF16) != nullptr)
    b.graph.operand_type = ir::Type::kF16;
  const ir::Tensor product = ops::linear(b.graph, "product", b.tensor("x"), b.weight("weight"));
  finish(b, [&](Axes i) { return product(i[0], i[1]); });
}

void sum_of_nothing(Builder& b) {
  finish(b, [](Axes) { return Expr(0.0F); });
}

}  // namespace

std::vector<Operator> gemm_operators() {
  const Option activation{"activation", {"none", "relu", "gelu", "gelu_tanh", "silu"}};
  return {{.name = "gemm",
           .parameters = {{"x", "MK", kFloats},
                          {"weight", "NK", "=x"},
                          {"bias", "N", kFloats, Use::kOptionalInput},
                          {"out", "MN", "=x", Use::kOutput}},
           .options = {activation},
           .free_axes = "M",
           .define = gemm,
           .variants = by_rows,
           .sliced_axis = 'M',
           .define_for_empty = sum_of_nothing}};
}

}  // namespace treadle::operators
