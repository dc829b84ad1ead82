// What a family of language models must say about itself.
#pragma once

#include <memory>

#include "models/weights.h"
#include "ops/attention.h"

namespace treadle::models {

// One run of the model over the graph's tokens.
struct Pass {
  ir::Graph& graph;
  ops::Sequences sequences;
  // The cache of a layer, with room for `heads` of `head_dim` for each token.
  std::function<ops::KvCache(int64_t layer, int64_t heads, int64_t head_dim)> cache;
};

class Family {
 public:
  virtual ~Family() = default;

  // From token ids to the last layer's output, [tokens, hidden].
  virtual ir::Tensor body(const Pass& pass, const ir::Tensor& tokens) = 0;
  // From rows of that output to logits.
  virtual ir::Tensor head(ir::Graph& graph, const ir::Tensor& hidden) = 0;
  virtual bool has_experts() const { return false; }

  int64_t hidden = 0;
  int64_t vocabulary = 0;
  int64_t max_context = 0;
  int64_t short_context = 0;  // as in runtime::LanguageModel
};

// Refuses an unknown architecture by name. Both arguments must outlive the result.
std::unique_ptr<Family> make_family(const import::Checkpoint& checkpoint, Weights& weights);

std::unique_ptr<Family> make_deepseek_v2(const import::Checkpoint& checkpoint, Weights& weights);
std::unique_ptr<Family> make_deepseek_v3(const import::Checkpoint& checkpoint, Weights& weights);
std::unique_ptr<Family> make_gemma2(const import::Checkpoint& checkpoint, Weights& weights);
std::unique_ptr<Family> make_gemma3(const import::Checkpoint& checkpoint, Weights& weights);
std::unique_ptr<Family> make_gpt2(const import::Checkpoint& checkpoint, Weights& weights);
std::unique_ptr<Family> make_llama(const import::Checkpoint& checkpoint, Weights& weights);
std::unique_ptr<Family> make_mistral(const import::Checkpoint& checkpoint, Weights& weights);
std::unique_ptr<Family> make_mixtral(const import::Checkpoint& checkpoint, Weights& weights);
std::unique_ptr<Family> make_phi3(const import::Checkpoint& checkpoint, Weights& weights);
std::unique_ptr<Family> make_qwen2(const import::Checkpoint& checkpoint, Weights& weights);
std::unique_ptr<Family> make_qwen3(const import::Checkpoint& checkpoint, Weights& weights);
std::unique_ptr<Family> make_qwen3_moe(const import::Checkpoint& checkpoint, Weights& weights);

}  // namespace treadle::models
