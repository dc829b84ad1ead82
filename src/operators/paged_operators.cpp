// A caller's paged cache: attention over it, and appending to it. 'P' counts its pages, and 'W' the tokens of one.
#include <algorithm>

#include "operators/attention_parts.h"
#include "ops/batch_attention.h"
#include "ops/rotary.h"

namespace treadle::operators {
namespace {

using ir::Axes;
using ir::Expr;
using ops::Indices;

constexpr std::string_view kCacheTypes = "float32 float16 bfloat16 float8_e4m3fn int8";
constexpr int64_t kAppendedSlice = 8192;

// The parameters that hold a cache's elements and its scales.
struct CacheNames {
  std::string_view elements;
  std::string_view scales;
};
constexpr CacheNames kKeys{"k_cache", "k_scales"};
constexpr CacheNames kValues{"v_cache", "v_scales"};
constexpr CacheNames kLatent{"cache", "scales"};

bool holds_bytes(const Request& request, const CacheNames& names) { return request.type(names.elements).bits == 8; }

void check_cache(const Request& request, const CacheNames& names) {
  if (holds_bytes(request, names) != request.has(names.scales)) {
    request.refuse(names.elements, " is ", runtime::type_name(request.type(names.elements)),
                   request.has(names.scales) ? ", which takes no " : ", which needs ", names.scales);
  }
  if (request.extent('W') == 0) request.refuse("the pages of ", names.elements, " hold no tokens");
}

ops::Cached cached(const Builder& b, const CacheNames& names) {
  // The models' own int8 has an offset, which nobody else's has.
  static constexpr ops::CacheFormat kSigned{"int8", ir::Type::kI8, 127,
                                            [](const Expr& value) { return to_int(round(value)); },
                                            [](const Expr& code) { return to_float(code); }};
  if (!holds_bytes(b.request, names)) return {b.tensor(names.elements)};
  return {b.tensor(names.elements), b.tensor(names.scales),
          b.request.is(names.elements, "int8") ? &kSigned : &ops::cache_format("fp8")};
}

ops::Others pages(const Builder& b) {
  return ops::paged_others(b.tensor("page_table"), b.tensor("lengths"), b.request.extent('W'));
}

void attend(Builder& b, const ops::Cached& keys, const ops::Cached& values, const ops::Pairing& pairing) {
  ops::attend_batch(b.graph, {b.tensor("q"), keys, values, scale_of(b.request), true, b.tensor("out")}, pairing,
                    keys.elements.extents.size() == 4);
}

void paged_decode(Builder& b) {
  attend(b, cached(b, kKeys), cached(b, kValues), ops::pair_single(b.extent('B'), pages(b)));
}

// The values are the first part of the keys.
void mla_decode(Builder& b) {
  attend(b, cached(b, kLatent), cached(b, kLatent), ops::pair_single(b.extent('B'), pages(b)));
}

void mla_prefill(Builder& b) {
  attend(b, cached(b, kLatent), cached(b, kLatent),
         ops::pair_packed(b.graph, b.tensor("cu_seqlens"), b.extent('T'), pages(b)));
}

void complete_paged(Request& request) {
  check_heads(request, request.extent('K'));
  check_cache(request, kKeys);
  check_cache(request, kValues);
}

void complete_latent(Request& request) {
  check_heads(request, 1);
  check_cache(request, kLatent);
  if (!request.number("scale")) request.refuse("scale must be a number; the model's is not 1 / sqrt of q's width");
  request.set_extent('E', request.integer("latent_dim", 1, request.extent('D')));
}

void complete_prefill(Request& request) {
  complete_latent(request);
  request.set_extent('C', request.extent('B') + 1);
}

Limits any_batch(const Request& request) {
  return {{'B', kMostSequences},
          {'C', kMostSequences + 1},
          {'T', kMostTokens},
          {'N', std::max<int64_t>(kMostTokens / request.extent('W'), 1)}};
}

template <bool has_heads>
std::vector<Limits> decoding(const Request& request, const target::Target& target) {
  return by_sequences(request, target, has_heads ? request.extent('K') : 1, {2, 8, 32}, any_batch(request));
}

Expr turned(const Builder& b, const Expr& token, const ops::Rotary::Element& vector, const Expr& d) {
  if (!b.has("cos")) return vector(d);
  const auto table = [&](std::string_view name) {
    return [&, name](const Expr& pair) { return b.tensor(name)(b.tensor("positions")(token), pair); };
  };
  return ops::Rotary{b.request.extent('R'), b.request.integer("interleaved", 0, 1) == 1, table("cos"), table("sin")}
      .turn(vector, d);
}

// The entries take [token, head, element]. A token whose slot is not in the cache is left out.
void store(Builder& b, int64_t heads, std::vector<ops::CacheEntry> entries) {
  const ops::Cached& cache = *entries[0].into;
  const int64_t page_tokens = b.request.extent('W');
  const ir::Tensor slots = b.tensor("slots");
  const auto place = [&](Axes i) {
    const Indices token = {slots(i[0]) / page_tokens, slots(i[0]) % page_tokens};
    return cache.elements.extents.size() == 4 ? ops::followed(token, {i[1], i[2]}) : ops::followed(token, {i[2]});
  };
  if (cache.format != nullptr) {
    // It takes the heads from where a model's cache has them.
    ops::Cached by_head = cache;
    by_head.elements.extents[1] = heads;
    entries[0].into = &by_head;
    ops::store_scaled(b.graph, entries, place);
  } else {
    b.graph.scatter("append", {b.graph.count, heads, cache.width()}, [&](Axes i) {
      std::vector<ir::Assignment> assignments;
      for (const auto& [into, value] : entries)
        assignments.push_back({into->elements.name, place(i), ops::fitted(value(i), into->elements)});
      return assignments;
    });
  }
  for (ir::Definition& definition : b.graph.definitions) {
    const Expr slot = slots(definition.spatial[0].variable);
    if (definition.reduction.empty()) definition.block.guard = (0 <= slot) & (slot / page_tokens < b.extent('P'));
  }
}

void cache_append(Builder& b) {
  const ops::Cached keys = cached(b, kKeys);
  const ops::Cached values = cached(b, kValues);
  const auto key = [&](Axes i) {
    return turned(b, i[0], [&](const Expr& d) { return b.tensor("k")(i[0], i[1], d); }, i[2]);
  };
  store(b, b.request.extent('K'), {{&keys, key}, {&values, [&](Axes i) { return b.tensor("v")(i[0], i[1], i[2]); }}});
}

void mla_cache_append(Builder& b) {
  const ops::Cached cache = cached(b, kLatent);
  const int64_t latent = b.request.extent('E');
  const auto joined = [&](Axes i) {
    const auto key = [&](const Expr& d) { return b.tensor("k_rope")(i[0], d); };
    return select(i[2] < latent, b.tensor("latent")(i[0], i[2]), turned(b, i[0], key, max(i[2] - latent, 0)));
  };
  store(b, 1, {{&cache, joined}});
}

void check_rotation(const Request& request, int64_t width) {
  if (request.has("cos") != request.has("sin") || request.has("cos") != request.has("positions"))
    request.refuse("give all of cos, sin and positions, or none");
  if (!request.has("cos")) return;
  if (request.extent('R') == 0 || request.extent('R') * 2 > width)
    request.refuse("cos has ", request.extent('R'), " columns, and must have one for each pair that turns, of at most ",
                   width / 2);
  if (request.extent('L') == 0 && request.extent('T') != 0) request.refuse("cos has no rows");
}

void complete_append(Request& request) {
  check_cache(request, kKeys);
  check_cache(request, kValues);
  check_rotation(request, request.extent('D'));
}

void complete_latent_append(Request& request) {
  if (request.extent('E') == 0 || request.extent('F') == 0) request.refuse("latent and k_rope need an element a token");
  request.set_extent('D', request.extent('E') + request.extent('F'));
  check_cache(request, kLatent);
  check_rotation(request, request.extent('F'));
}

std::vector<Limits> in_slices(const Request& /*request*/, const target::Target& /*target*/) {
  return {{{'T', kAppendedSlice}}};
}

}  // namespace

std::vector<Operator> paged_operators() {
  const Parameter table{"page_table", "BN", kIndices};
  const Parameter lengths{"lengths", "B", kIndices};
  const Parameter cache{kLatent.elements, "PWD", kCacheTypes};
  const Parameter scales{kLatent.scales, "PW", "float32", Use::kOptionalInput};
  const std::vector<Option> latent_options = {{"scale"}, {"latent_dim"}};
  const Parameter slots{"slots", "T", kIndices};
  const Parameter cos{"cos", "LR", kFloats, Use::kOptionalInput};
  const Parameter sin{"sin", "LR", kFloats, Use::kOptionalInput};
  const Parameter positions{"positions", "T", kIndices, Use::kOptionalInput};
  return {{.name = "paged_decode",
           .parameters = {{"q", "BHD", kFloats},
                          {kKeys.elements, "PWKD", kCacheTypes},
                          {kValues.elements, "PWKE", "=k_cache"},
                          table,
                          lengths,
                          {kKeys.scales, "PWK", "float32", Use::kOptionalInput},
                          {kValues.scales, "PWK", "float32", Use::kOptionalInput},
                          {"out", "BHE", "=q", Use::kOutput}},
           .options = {{"scale"}},
           .free_axes = "BNP",
           .define = paged_decode,
           .complete = complete_paged,
           .variants = decoding<true>,
           .sliced_axis = 'B'},
          {.name = "mla_decode",
           .parameters = {{"q", "BHD", kFloats}, cache, table, lengths, scales, {"out", "BHE", "=q", Use::kOutput}},
           .options = latent_options,
           .free_axes = "BNP",
           .define = mla_decode,
           .complete = complete_latent,
           .variants = decoding<false>,
           .sliced_axis = 'B'},
          {.name = "mla_prefill",
           .parameters = {{"q", "THD", kFloats},
                          cache,
                          table,
                          lengths,
                          {"cu_seqlens", "C", kIndices},
                          scales,
                          {"out", "THE", "=q", Use::kOutput}},
           .options = latent_options,
           .free_axes = "TBCNP",
           .define = mla_prefill,
           .complete = complete_prefill,
           .variants = [](const Request& request, const target::Target&) { return std::vector{any_batch(request)}; }},
          {.name = "cache_append",
           .parameters = {{"k", "TKD", kFloats},
                          {"v", "TKD", "=k"},
                          {kKeys.elements, "PWKD", kCacheTypes, Use::kUpdated},
                          {kValues.elements, "PWKD", "=k_cache", Use::kUpdated},
                          slots,
                          cos,
                          sin,
                          positions,
                          {kKeys.scales, "PWK", "float32", Use::kOptionalUpdated},
                          {kValues.scales, "PWK", "float32", Use::kOptionalUpdated}},
           .options = {{"interleaved"}},
           .free_axes = "TPL",
           .define = cache_append,
           .complete = complete_append,
           .variants = in_slices,
           .sliced_axis = 'T'},
          {.name = "mla_cache_append",
           .parameters = {{"latent", "TE", kFloats},
                          {"k_rope", "TF", "=latent"},
                          {kLatent.elements, "PWD", kCacheTypes, Use::kUpdated},
                          slots,
                          cos,
                          sin,
                          positions,
                          {kLatent.scales, "PW", "float32", Use::kOptionalUpdated}},
           .options = {{"interleaved"}},
           .free_axes = "TPL",
           .define = mla_cache_append,
           .complete = complete_latent_append,
           .variants = in_slices,
           .sliced_axis = 'T'}};
}

}  // namespace treadle::operators
