// Operators that treat each row by itself: norms, softmax and RoPE.
#include "operators/builder.h"
#include "ops/layers.h"

namespace treadle::operators {
namespace {

float epsilon(const Request& request) {
  const double given = request.number("eps").value_or(-1);
  if (given < 0) request.refuse("eps must be a number, and not negative");
  return static_cast<float>(given);
}

void rms_norm(Builder& b) {
  b.store("out", ops::rms_norm(b.graph, b.tensor("x"), b.weight("weight"), epsilon(b.request)));
}

void layer_norm(Builder& b) {
  b.store("out", ops::layer_norm(b.graph, b.tensor("x"), b.weight("weight"), b.weight("bias"), epsilon(b.request)));
}

}  // namespace

std::vector<Operator> row_operators() {
  const Parameter x{"x", "*H", kFloats};
  const Parameter weight{"weight", "H", kFloats};
  const Parameter bias{"bias", "H", kFloats};
  const Parameter out{"out", "*H", "=x", Use::kOutput};
  return {{"rms_norm", {x, weight, out}, {{"eps"}}, "*", rms_norm},
          {"layer_norm", {x, weight, bias, out}, {{"eps"}}, "*", layer_norm}};
}

}  // namespace treadle::operators
