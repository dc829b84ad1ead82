// Gemma 2 and 3: a norm before and after each half of a layer, GeGLU, and local layers between the global ones.
#include <cmath>

#include "models/decoder.h"
#include "models/rope.h"
#include "ops/layers.h"
#include "support/error.h"

namespace treadle::models {
namespace {

using ir::Graph;
using ir::Tensor;

class Gemma : public Decoder {
 public:
  // Every `period`-th layer is global.
  Gemma(const import::Checkpoint& checkpoint, Weights& weights, const std::string& defaults, int64_t period)
      : Decoder(checkpoint, weights,
                R"({"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "sliding_window": 4096,
                    "tie_word_embeddings": true, )" +
                    defaults + "}"),
        period_(period) {
    require("hidden_activation", {"gelu_pytorch_tanh", "gelu_new"});
    if (config_.flag("use_bidirectional_attention", false)) {
      fail(config_.source(), ": use_bidirectional_attention is not supported; Treadle runs causal models");
    }
    norm_offset_ = checkpoint.norms_hold_sum ? 0 : 1;
  }

  Tensor head(Graph& graph, const Tensor& x) override {
    const auto cap = static_cast<float>(config_.number("final_logit_softcapping", 0));
    return cap == 0 ? Decoder::head(graph, x) : ops::soft_cap(graph, Decoder::head(graph, x), cap);
  }

 protected:
  Tensor embed(const Pass& pass, const Tensor& tokens) override {
    return ops::multiply(pass.graph, Decoder::embed(pass, tokens), std::sqrt(static_cast<float>(hidden)));
  }

  Tensor layer(const Pass& pass, int64_t index, const Tensor& x) override {
    Graph& graph = pass.graph;
    const auto normed = [&](const char* name, const Tensor& y) { return norm(graph, in_layer(index, name), y); };
    const Tensor attended = attention(pass, index, normed("input_layernorm", x));
    const Tensor y = ops::add(graph, x, normed("post_attention_layernorm", attended));
    const Tensor mixed = network(graph, index, normed("pre_feedforward_layernorm", y));
    return ops::add(graph, y, normed("post_feedforward_layernorm", mixed));
  }

  Tensor activate(Graph& graph, const Tensor& gate, const Tensor& up) override { return ops::geglu(graph, gate, up); }

  ops::Scoring scoring(int64_t index) const override {
    ops::Scoring result = Decoder::scoring(index);
    result.scale = 1 / std::sqrt(static_cast<float>(config_.size("query_pre_attn_scalar", 256)));
    return result;
  }

  bool is_local(int64_t index) const { return slides(index, (index + 1) % period_ != 0); }
  int64_t window(int64_t index) const override { return is_local(index) ? config_.size("sliding_window", 0) : 0; }

 private:
  int64_t period_;
};

// Caps the scores and the logits.
class Gemma2 final : public Gemma {
 public:
  Gemma2(const import::Checkpoint& checkpoint, Weights& weights)
      : Gemma(checkpoint, weights,
              R"("vocab_size": 256000, "max_position_embeddings": 8192, "attn_logit_softcapping": 50,
                 "final_logit_softcapping": 30)",
              2) {}

 private:
  ops::Scoring scoring(int64_t index) const override {
    ops::Scoring result = Gemma::scoring(index);
    result.soft_cap = static_cast<float>(config_.number("attn_logit_softcapping", 0));
    return result;
  }
};

// Norms each head's query and key, and gives the local layers a RoPE of their own.
class Gemma3 final : public Gemma {
 public:
  Gemma3(const import::Checkpoint& checkpoint, Weights& weights)
      : Gemma(checkpoint, weights, R"("vocab_size": 262208, "max_position_embeddings": 131072)",
              checkpoint.config.size("sliding_window_pattern", 6)) {}

 private:
  void prepare_positions(const Pass& pass) override {
    const import::Config both = config_.section("rope_parameters");
    const import::Config global = both.text("rope_type") == "per_layer_type" ? both.section("full_attention") : both;
    const std::string local_base = cat(R"({"rope_theta": )", config_.size("rope_local_base_freq", 10000), '}');
    rotation_ = rope(pass, checkpoint_, global.with_defaults(R"({"rope_theta": 1e6})"), head_dim_);
    local_ = rope(pass, checkpoint_, both.section("sliding_attention").with_defaults(local_base), head_dim_);
  }

  const ops::Rotation& rotation(int64_t index) const override { return is_local(index) ? local_ : rotation_; }

  ops::Halves project_heads(Graph& graph, const std::string& module, const std::string& name, const Tensor& x,
                            int64_t heads) override {
    return norm_heads(graph, module + name + "_norm", Gemma::project_heads(graph, module, name, x, heads));
  }

  ops::Rotation local_;
};

}  // namespace

std::unique_ptr<Family> make_gemma2(const import::Checkpoint& checkpoint, Weights& weights) {
  return std::make_unique<Gemma2>(checkpoint, weights);
}

std::unique_ptr<Family> make_gemma3(const import::Checkpoint& checkpoint, Weights& weights) {
  return std::make_unique<Gemma3>(checkpoint, weights);
}

}  // namespace treadle::models
