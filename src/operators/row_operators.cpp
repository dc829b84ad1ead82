// Softmax and RoPE.
#include "operators/builder.h"
#include "ops/rotary.h"
#include "ops/softmax.h"

namespace treadle::operators {
namespace {

using ir::Axes;
using ir::Expr;
using ir::Tensor;

void softmax(Builder& b) {
  const ops::Scores result = ops::softmax(b.graph, b.tensor("x"));
  b.store("out", [&](Axes i) { return result(i[0], i[1]); });
}

void softmax_gradient(Builder& b) {
  const Tensor y = b.tensor("y");
  const Tensor gradient = b.tensor("gradient");
  const Tensor mean = b.graph.reduce("mean", ir::Reducer::kSum, {b.extent('*'), y.width()},
                                     [&](Axes i) { return y(i[0], i[1]) * gradient(i[0], i[1]); });
  b.store("out", [&](Axes i) { return y(i[0], i[1]) * (gradient(i[0], i[1]) - mean(i[0])); });
}

void rope(Builder& b) {
  const Tensor x = b.tensor("x");
  if (b.request.extent('R') == 0) return b.store("out", x);
  const int64_t pairs = b.request.extent('R');
  const bool interleaved = b.request.integer("interleaved", 0, 1) == 1;
  const bool inverse = b.request.integer("inverse", 0, 1) == 1;
  b.store("out", [&](Axes i) {
    const Expr position = b.has("positions") ? b.tensor("positions")(i[0]) : i[1];
    const auto sine = [&](const Expr& pair) { return b.tensor("sin")(position, pair) * (inverse ? -1.0F : 1.0F); };
    const ops::Rotary rotary{pairs, interleaved, [&](const Expr& pair) { return b.tensor("cos")(position, pair); },
                             sine};
    std::vector<Expr> place(i.begin(), i.end());
    const auto element = [&](const Expr& d) {
      place.back() = d;
      return x.at(place);
    };
    return rotary.turn(element, i.back());
  });
}

void check_rope(Request& request) {
  if (2 * request.extent('R') > request.extent('D'))
    request.refuse("cos and sin have ", request.extent('R'), " columns, one for each pair, and a head of x has only ",
                   request.extent('D'), " elements");
  const bool by_order = request.definition().free_axes.ends_with("TP");
  if (request.extent('P') < (by_order ? request.extent('T') : std::min<int64_t>(request.extent('*'), 1)))
    request.refuse("cos and sin have ", request.extent('P'), " rows, which are too few for the tokens of x");
}

Operator rope_of(std::string_view name, std::string_view axes, std::string_view free_axes, Use positions) {
  return {.name = name,
          .parameters = {{"x", axes, kFloats},
                         {"cos", "PR", kFloats},
                         {"sin", "PR", kFloats},
                         {"positions", "*", kIndices, positions},
                         {"out", axes, "=x", Use::kOutput}},
          .options = {{"interleaved"}, {"inverse"}},
          .free_axes = free_axes,
          .define = rope,
          .complete = check_rope,
          .define_for_empty = rope};
}

}  // namespace

std::vector<Operator> row_operators() {
  return {{"softmax", {{"x", "*H", kFloats}, {"out", "*H", "=x", Use::kOutput}}, {}, "*", softmax},
          {"softmax_gradient",
           {{"y", "*H", kFloats}, {"gradient", "*H", kFloats}, {"out", "*H", "=y", Use::kOutput}},
           {},
           "*",
           softmax_gradient},
          rope_of("rope", "BTHD", "BTP", Use::kOptionalInput),
          rope_of("rope with positions", "*HD", "*P", Use::kInput)};
}

}  // namespace treadle::operators
