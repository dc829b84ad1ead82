#include "operators/products.h"

#include "ops/functions.h"
#include "target/instructions.h"

namespace treadle::operators {

using ir::Axes;
using ir::Expr;

Option activation_option() { return {"activation", {"none", "relu", "gelu", "gelu_tanh", "silu"}}; }

Expr finish_product(const Builder& b, const Expr& product, const std::vector<Expr>& indices) {
  return ops::activate(b.request.choice("activation"),
                       b.has("bias") ? product + b.tensor("bias").at(indices) : product);
}

void store_product(Builder& b, const ir::Formula& product) {
  b.store("out", [&](Axes i) { return finish_product(b, product(i), {i[1]}); });
}

void store_sum_of_nothing(Builder& b) {
  store_product(b, [](Axes) { return Expr(0.0F); });
}

bool has_half_instructions(const target::Target& target) {
  return best_matrix_instruction(target, ir::Element::kF16) != nullptr;
}

int64_t few_rows(const target::Target& target) { return target.is_gpu() ? 32 : 48; }

int64_t busy_groups(const target::Target& target) { return int64_t{target.compute_units} * (target.is_gpu() ? 2 : 1); }

}  // namespace treadle::operators
