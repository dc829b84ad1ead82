// Llama 1 to 3: pre-norm layers of grouped-query attention with RoPE, and a SwiGLU network.
#include <cmath>

#include "models/family.h"
#include "models/rope.h"
#include "ops/layers.h"
#include "support/error.h"

namespace treadle::models {
namespace {

using ir::Expr;
using ir::Graph;
using ir::Tensor;

class Llama final : public Family {
 public:
  Llama(const import::Checkpoint& checkpoint, Weights& weights) : checkpoint_(checkpoint), weights_(weights) {
    const import::Config& config = checkpoint.config;
    hidden = config.size("hidden_size");
    vocabulary = config.size("vocab_size");
    max_context = config.size("max_position_embeddings", 2048);
    heads_ = config.size("num_attention_heads");
    kv_heads_ = config.size("num_key_value_heads", heads_);
    head_dim_ = config.size("head_dim", std::max<int64_t>(hidden / heads_, 1));
    if (heads_ % kv_heads_ != 0) {
      fail(config.source(), ": num_key_value_heads (", kv_heads_, ") must divide num_attention_heads (", heads_, ")");
    }
    if (const std::string activation = config.text("hidden_act", "silu");
        activation != "silu" && activation != "swish") {
      fail(config.source(), ": the activation '", activation, "' is not supported; a llama model has silu");
    }
  }

  Tensor body(const Pass& pass, const Tensor& tokens) override {
    Graph& graph = pass.graph;
    Tensor x =
        ops::embed(graph, tokens, weights_.use(weights_.matrix("model.embed_tokens.weight", vocabulary, hidden)));
    const auto rotation = ops::rotation(graph, pass.sequences, rope_frequencies(graph, checkpoint_, head_dim_));
    for (int64_t index = 0; index < checkpoint_.config.size("num_hidden_layers"); ++index) {
      const std::string layer = cat("model.layers.", index, '.');
      const ops::KvCache cache = pass.cache(index, kv_heads_, head_dim_);
      x = ops::add(graph, x,
                   attention(pass, layer + "self_attn.", norm(graph, layer + "input_layernorm", x), cache, rotation));
      x = ops::add(graph, x, network(graph, layer + "mlp.", norm(graph, layer + "post_attention_layernorm", x)));
    }
    return x;
  }

  Tensor head(Graph& graph, const Tensor& x) override {
    // Like transformers, prefer a head that is stored to the tie that is declared.
    const bool tied = checkpoint_.config.flag("tie_word_embeddings", false) && !weights_.has("lm_head.weight");
    const ops::Weight weight =
        weights_.matrix(tied ? "model.embed_tokens.weight" : "lm_head.weight", vocabulary, hidden);
    return ops::linear(graph, "head", norm(graph, "model.norm", x), weights_.use(weight));
  }

 private:
  using View = std::function<ops::Weight(ops::Weight)>;

  Tensor norm(Graph& graph, const std::string& name, const Tensor& x) {
    const auto epsilon = static_cast<float>(checkpoint_.config.number("rms_norm_eps", 1e-6));
    return ops::rms_norm(graph, x, weights_.use(weights_.vector(name + ".weight", hidden)), epsilon);
  }

  Tensor project(Graph& graph, const std::string& module, const std::string& name, const Tensor& x, int64_t rows,
                 const View& view = std::identity()) {
    const std::string path = cat(module, name, "_proj.");
    Tensor y = ops::linear(graph, name, x, weights_.use(view(weights_.matrix(path + "weight", rows, x.width()))));
    const bool declared = checkpoint_.config.flag(module.ends_with("mlp.") ? "mlp_bias" : "attention_bias", false);
    if (!declared && !weights_.has(path + "bias")) return y;
    return ops::add_bias(graph, y, weights_.use(view(weights_.vector(path + "bias", rows))));
  }

  ops::Halves project_halves(Graph& graph, const std::string& module, const std::string& name, const Tensor& x,
                             int64_t heads) {
    const int64_t half = head_dim_ / 2;
    const auto member = [&, neighbours = checkpoint_.rope_turns_neighbours](int64_t which) {
      return project(graph, module, name, x, heads * head_dim_, [&](ops::Weight whole) {
        return Weights::rows_of(std::move(whole), cat(which), heads * half, [=](const Expr& pair) {
          return neighbours ? pair * 2 + which : (pair / half * 2 + which) * half + pair % half;
        });
      });
    };
    return {member(0), member(1)};
  }

  Tensor attention(const Pass& pass, const std::string& module, const Tensor& x, const ops::KvCache& cache,
                   const ops::Rotation& rotation) {
    Graph& graph = pass.graph;
    const ops::Halves queries = project_halves(graph, module, "q", x, heads_);
    const ops::Halves keys = project_halves(graph, module, "k", x, kv_heads_);
    const Tensor values = project(graph, module, "v", x, kv_heads_ * head_dim_);
    ops::append(graph, cache, pass.sequences, keys, rotation, values);
    const float scale = 1 / std::sqrt(static_cast<float>(head_dim_));
    const Tensor mixed = ops::attend(graph, ops::rotate(graph, queries, rotation), cache, pass.sequences, scale);
    return project(graph, module, "o", mixed, hidden);
  }

  Tensor network(Graph& graph, const std::string& module, const Tensor& x) {
    const int64_t width = checkpoint_.config.size("intermediate_size");
    const Tensor gate = project(graph, module, "gate", x, width);
    const Tensor up = project(graph, module, "up", x, width);
    return project(graph, module, "down", ops::swiglu(graph, gate, up), hidden);
  }

  const import::Checkpoint& checkpoint_;
  Weights& weights_;
  int64_t heads_ = 0;
  int64_t kv_heads_ = 0;
  int64_t head_dim_ = 0;
};

}  // namespace

std::unique_ptr<Family> make_llama(const import::Checkpoint& checkpoint, Weights& weights) {
  return std::make_unique<Llama>(checkpoint, weights);
}

}  // namespace treadle::models
