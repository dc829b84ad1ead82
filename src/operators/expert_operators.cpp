// Mixtures of experts: routing, sorting, and the experts themselves.
#include "operators/products.h"
#include "operators/quantized_weight.h"
#include "ops/census.h"
#include "ops/experts.h"
#include "target/instructions.h"

namespace treadle::operators {
namespace {

using ir::Axes;
using ir::Expr;
using ir::Tensor;

// A token's scores are ranked in a group's shared memory.
constexpr int64_t kMostExperts = 1024;
// Up to here, each pair of a token and an expert is a product of its own.
constexpr int64_t kFewTokens = 4;

constexpr WeightParts kGateUp = {"gate_up", "gate_up_scales", "gate_up_zeros"};
constexpr WeightParts kDown = {"down", "down_scales", "down_zeros"};

ops::Routing routing_of(const Request& request) {
  const int64_t experts = request.extent('E');
  if (experts < 1 || experts > kMostExperts)
    request.refuse("there are ", experts, " experts, and must be from 1 to ", kMostExperts);
  const int64_t groups = request.integer("groups", 1, experts);
  if (experts % groups != 0) request.refuse(experts, " experts do not make ", groups, " equal groups");
  const int64_t kept = request.number("topk_groups") ? request.integer("topk_groups", 1, groups) : groups;
  return {.chosen = request.integer("topk", 1, experts / groups * kept),
          .sigmoid = request.choice("scoring") == "sigmoid",
          .groups = groups,
          .kept_groups = kept,
          .ranks_by_two = request.has("bias") && kept < groups && groups < experts,
          .normalizes = request.integer("normalize", 0, 1) == 1,
          .scale = static_cast<float>(request.number("scale").value_or(1))};
}

void complete_route(Request& request) { request.set_extent('K', routing_of(request).chosen); }

void route(Builder& b) {
  ops::Routing routing = routing_of(b.request);
  if (b.has("bias")) routing.bias = b.weight("bias");
  const ops::Ranking best = ops::rank_experts(b.graph, b.tensor("logits"), routing);
  b.graph.scatter("route", {b.extent('*'), routing.chosen}, [&](Axes i) {
    return std::vector<ir::Assignment>{{b.tensor("topk_weights").name, {i[0], i[1]}, best.weight(i[0], i[1])},
                                       {b.tensor("topk_ids").name, {i[0], i[1]}, best.expert(i[0], i[1])}};
  });
}

// The expert of each pair, or else `experts`.
ops::Census::Key experts_of_pairs(Builder& b, int64_t experts) {
  const Tensor ids = b.tensor("topk_ids");
  std::optional<Tensor> upper_words;
  if (b.request.is("topk_ids", "int64")) {
    ir::View view = b.view("topk_ids");
    ++view.first;
    upper_words = b.view_as("topk_ids", ir::Type::kI32, view);
  }
  return [=](const Expr& pair) {
    const std::vector<Expr> place = {pair / ids.width(), pair % ids.width()};
    const Expr id = ids.at(place);
    const Expr is_small = upper_words ? equal(upper_words->at(place), 0) : ir::boolean(true);
    return select(is_small & (0 <= id), min(max(id, 0), experts), experts);
  };
}

void complete_sort(Request& request) {
  request.set_extent('P', request.extent('T') * request.extent('K'));
  request.set_extent('E', request.integer("experts", 1, kMostExperts));
}

std::vector<Limits> sizes_of_sort(const Request& request, const target::Target& /*target*/) {
  const auto tokens = [&](int64_t pairs) { return std::max<int64_t>(pairs / request.extent('K'), 1); };
  return {{{'T', tokens(4096)}}, {{'T', tokens(1 << 20)}}};
}

void sort(Builder& b) {
  const int64_t keys = b.request.extent('E') + 1;
  const Expr pairs = b.extent('T') * b.extent('K');
  const ops::Census::Key expert = experts_of_pairs(b, keys - 1);
  const ops::Census census(b.graph, pairs, keys, expert);
  const Tensor first = b.graph.reduce("first", ir::Reducer::kSum, {keys, keys},
                                      [&](Axes i) { return select(i[1] < i[0], census.totals()(i[1]), 0); });
  const ops::Census::Key earlier = census.earlier(b.graph);
  b.graph.scatter("order", {pairs}, [&](Axes i) {
    return std::vector<ir::Assignment>{{b.tensor("order").name, {first(expert(i[0])) + earlier(i[0])}, i[0]}};
  });
  b.store("offsets", [&](Axes i) { return first(i[0] + 1); });
}

void complete_mixture(Request& request) {
  if (request.extent('G') != 2 * request.extent('F'))
    request.refuse("gate_up has ", request.extent('G'), " rows, and must have twice the ", request.extent('F'),
                   " columns of down");
}

void complete_quantized_mixture(Request& request) {
  if (request.extent('G') % 2 != 0)
    request.refuse("gate_up has ", request.extent('G'), " rows, and must have as many for the gate as after it");
  check_weight(request, kGateUp, request.extent('H'));
  check_weight(request, kDown, request.extent('G') / 2);
}

// An expert's tiles are as large as its share of the most tokens.
std::vector<Limits> sizes_of_mixture(const Request& /*request*/, const target::Target& target) {
  if (!target.is_gpu()) return {{{'T', kFewTokens}}, {{'T', 512}}};
  return {{{'T', 1}}, {{'T', kFewTokens}}, {{'T', 64}}, {{'T', 512}}, {{'T', 4096}}};
}

ops::Weight rows_from(ops::Weight stack, int64_t first, int64_t rows) {
  stack.rows = rows;
  stack.element = [first, whole = stack.element](Axes i) { return whole(std::vector{i[0], i[1] + first, i[2]}); };
  return stack;
}

// `gated` is the type in which the first products' results are kept.
void store_mixture(Builder& b, const ops::Weight& gate_up, const ops::Weight& down, ir::Type gated = ir::Type::kF32) {
  const int64_t experts = b.request.extent('E');
  const int64_t width = gate_up.rows / 2;
  const int64_t chosen = b.request.extent('K');
  const ops::Census::Key expert = experts_of_pairs(b, experts);
  const Tensor weights = b.tensor("topk_weights");
  const ops::Choice choice{.pairs = b.extent('T') * chosen,
                           .expert = [&](const Expr& pair) { return min(expert(pair), experts - 1); },
                           .weigh =
                               [&](const Expr& pair, const Expr& value) {
                                 return select(expert(pair) < experts, weights(pair / chosen, pair % chosen) * value,
                                               0);
                               },
                           .per_token = chosen};
  // Products are siblings if they read one temporary. With few tokens, each group makes its own copy of it.
  const Tensor given = b.tensor("x");
  const Tensor x = b.most('T') > kFewTokens ? given : b.graph.compute("x", {b.extent('T'), given.width()}, [&](Axes i) {
    return given(i[0], i[1]);
  });
  b.store("out", ops::mix_experts(b.graph, x, choice,
                                  {rows_from(gate_up, 0, width), rows_from(gate_up, width, width), down, gated}));
}

void mixture(Builder& b) {
  const bool is_large = b.most('T') > kFewTokens && !b.request.is("x", "float32") && has_half_instructions(b.target);
  const bool stays_bf16 = is_large && b.request.is("x", "bfloat16") && b.request.extent('H') % 32 == 0 &&
                          b.request.extent('F') % 32 == 0 &&
                          best_matrix_instruction(b.target, ir::Element::kBF16) != nullptr;
  if (is_large && !stays_bf16) b.graph.operand_type = ir::Type::kF16;
  store_mixture(b, b.weight("gate_up"), b.weight("down"), stays_bf16 ? ir::Type::kBF16 : ir::Type::kF32);
}

void quantized_mixture(Builder& b) {
  // Two bytes, or an f16, hold what a 16-bit input has. An f32 stays whole.
  const bool may_round = b.target.is_gpu() && !b.request.is("x", "float32");
  const bool has_few = b.most('T') <= kFewTokens;
  b.graph.operand_bytes = may_round && has_few && b.target.has("int8-dot") ? 2 : 0;
  if (may_round && !has_few && has_half_instructions(b.target)) b.graph.operand_type = ir::Type::kF16;
  store_mixture(b, quantized_weight(b, kGateUp), quantized_weight(b, kDown));
}

}  // namespace

std::vector<Operator> expert_operators() {
  const Parameter ids{"topk_ids", "TK", kIndices};
  return {{.name = "moe_route",
           .parameters = {{"logits", "*E", kFloats},
                          {"bias", "E", kFloats, Use::kOptionalInput},
                          {"topk_weights", "*K", "float32", Use::kOutput},
                          {"topk_ids", "*K", "int32", Use::kOutput}},
           .options =
               {{"topk"}, {"scoring", {"softmax", "sigmoid"}}, {"normalize"}, {"groups"}, {"topk_groups"}, {"scale"}},
           .free_axes = "*",
           .define = route,
           .complete = complete_route},
          {.name = "moe_sort",
           .parameters = {ids, {"order", "P", "int32", Use::kOutput}, {"offsets", "E", "int32", Use::kOutput}},
           .options = {{"experts"}},
           .free_axes = "TP",
           .define = sort,
           .complete = complete_sort,
           .variants = sizes_of_sort},
          {.name = "fused_moe",
           .parameters = {{"x", "TH", kFloats},
                          {"gate_up", "EGH", "=x"},
                          {"down", "EHF", "=x"},
                          {"topk_weights", "TK", kFloats},
                          ids,
                          {"out", "TH", "=x", Use::kOutput}},
           .free_axes = "T",
           .define = mixture,
           .complete = complete_mixture,
           .variants = sizes_of_mixture,
           .sliced_axis = 'T'},
          {.name = "weight_only_moe",
           .parameters = {{"x", "TH", kFloats},
                          {"gate_up", "EGC", kCodes},
                          {"down", "EHD", kCodes},
                          {"topk_weights", "TK", kFloats},
                          ids,
                          {"gate_up_scales", "ERS", kFloats},
                          {"down_scales", "EUV", kFloats},
                          {"gate_up_zeros", "ERS", "uint8", Use::kOptionalInput},
                          {"down_zeros", "EUV", "uint8", Use::kOptionalInput},
                          {"out", "TH", "=x", Use::kOutput}},
           .free_axes = "T",
           .define = quantized_mixture,
           .complete = complete_quantized_mixture,
           .variants = sizes_of_mixture,
           .sliced_axis = 'T'}};
}

}  // namespace treadle::operators
