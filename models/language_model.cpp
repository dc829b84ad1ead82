#include "models/language_model.h"

#include <algorithm>
#include <array>

#include "ops/layers.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace treadle::models {
namespace {

using ir::Graph;
using ir::Role;
using ir::Tensor;
using ir::Type;

constexpr int kPageTokens = 32;
constexpr int kMaxChunk = 512;
constexpr int kMaxBatch = 32;
// Tiles that fill a GPU with the longest chunk leave most of it idle with these.
constexpr std::array kShortChunks = {kMaxBatch, 64, 128, 256, 384};
// Up to this many tokens, a GPU spends its time reading weights, and matrix cores gain nothing.
constexpr int kFewTokens = 4;
// Up to this length, a second launch costs attention more than spreading over the GPU gains.
constexpr int kShortSequence = 512;
constexpr int64_t kMaxContext = int64_t{1} << 20;
constexpr int64_t kMaxLayers = 1024;

class Builder {
 public:
  Builder(Family& family, const Precision& precision, const Hardware& hardware)
      : family_(family),
        cache_(*precision.cache),
        hardware_(hardware),
        halves_(hardware.has_matrix_cores && !precision.is_exact) {}

  Variant body(const std::string& name, int max_count, int max_length = INT32_MAX) const {
    Graph graph = start(name, max_count);
    const int64_t pages = ceil_div(max_context(), kPageTokens);
    const ops::Sequences sequences{
        .positions = graph.declare("positions", Type::kI32, {kMaxBatch}, Role::kWorking),
        .page_table = graph.declare("page_table", Type::kI32, {kMaxBatch, pages}, Role::kWorking),
        .one_sequence = name == "prefill",
        .page_tokens = kPageTokens,
        .max_length = max_context(),
        .longest = max_length,
        .query_type = halves_ ? Type::kF16 : Type::kF32};
    const auto cache = [&](int64_t layer, int64_t heads, int64_t head_dim) {
      if (layer >= kMaxLayers) fail("the model has more than ", kMaxLayers, " layers, which is the limit");
      // As many pages as a 32-bit index reaches.
      const std::vector<int64_t> shape = {INT32_MAX / (heads * kPageTokens * head_dim), heads, kPageTokens, head_dim};
      return ops::KvCache{declare_cached(graph, cat("keys#", layer), shape, cache_),
                          declare_cached(graph, cat("values#", layer), shape, cache_)};
    };
    const Tensor tokens = graph.declare("tokens", Type::kI32, {kMaxChunk}, Role::kWorking);
    ops::copy(graph, family_.body({graph, sequences, cache}, tokens), hidden(graph));
    return {std::move(graph), max_length};
  }

  Variant head(int max_count) const {
    Graph graph = start("logits", max_count);
    const Tensor rows = graph.declare("rows", Type::kI32, {kMaxBatch}, Role::kWorking);
    ops::copy(graph, family_.head(graph, ops::gather_rows(graph, hidden(graph), rows)), logits(graph));
    return {std::move(graph)};
  }

  Variant argmax() const {
    Graph graph("argmax", kMaxBatch);
    ops::copy(graph, ops::argmax(graph, logits(graph)), graph.declare("best", Type::kI32, {kMaxBatch}, Role::kWorking));
    return {std::move(graph)};
  }

  int max_context() const { return static_cast<int>(std::min(family_.max_context, kMaxContext)); }

 private:
  Graph start(const std::string& name, int max_count) const {
    Graph graph(name, max_count);
    if (halves_ && max_count > kFewTokens) graph.operand_type = Type::kF16;
    graph.allows_fp8_operands = hardware_.multiplies_fp8 && graph.operand_type == Type::kF16;
    // A router turns a small error into another expert, and a GPU that waits for weights has time for a second dot.
    if (family_.has_experts() && hardware_.is_gpu && max_count <= kFewTokens) graph.operand_bytes = 2;
    if (!hardware_.multiplies_bytes) graph.operand_bytes = 0;
    return graph;
  }
  Tensor hidden(Graph& graph) const {
    return graph.declare("hidden", Type::kF32, {kMaxChunk, family_.hidden}, Role::kWorking);
  }
  Tensor logits(Graph& graph) const {
    return graph.declare("logits", Type::kF32, {kMaxBatch, family_.vocabulary}, Role::kWorking);
  }

  Family& family_;
  const ops::CacheFormat& cache_;
  Hardware hardware_;
  bool halves_;
};

}  // namespace

LanguageModel build_language_model(const import::Checkpoint& checkpoint, Weights& weights, const Precision& precision,
                                   const Hardware& hardware) {
  const std::unique_ptr<Family> family = make_family(checkpoint, weights);
  const Builder builder(*family, precision, hardware);
  LanguageModel model{.sizes = {.vocabulary = static_cast<int>(family->vocabulary),
                                .max_context = builder.max_context(),
                                .page_tokens = kPageTokens,
                                .max_chunk = kMaxChunk,
                                .max_batch = kMaxBatch,
                                .stop_tokens = checkpoint.stop_tokens}};
  if (family->short_context != 0) model.sizes.short_context = static_cast<int>(family->short_context);
  model.variants = {builder.body("decode", 1), builder.head(1)};
  weights.check_all_used();
  model.variants.insert(model.variants.end(), {builder.body("decode", kMaxBatch), builder.head(kMaxBatch),
                                               builder.body("prefill", kMaxChunk), builder.argmax()});
  if (hardware.is_gpu && builder.max_context() > kShortSequence)
    model.variants.push_back(builder.body("decode", 1, kShortSequence));
  if (hardware.has_matrix_cores) {
    model.variants.push_back(builder.body("decode", kFewTokens));
    for (const int count : kShortChunks) model.variants.push_back(builder.body("prefill", count));
  }
  for (const Variant& variant : model.variants) variant.graph.verify();

  const import::Config& advice = checkpoint.generation;
  if (advice.has("temperature")) model.sizes.temperature = advice.number("temperature");
  if (advice.has("top_p")) model.sizes.top_p = advice.number("top_p");
  if (advice.has("top_k")) model.sizes.top_k = static_cast<int>(std::clamp(advice.number("top_k"), 0.0, 1e9));
  if (advice.has("repetition_penalty")) model.sizes.repeat_penalty = advice.number("repetition_penalty");
  return model;
}

}  // namespace treadle::models
