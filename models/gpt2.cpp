// GPT-2: learned positions, layer norms, a bias on every projection, and a GELU network with no gate.
#include "models/decoder.h"
#include "ops/layers.h"
#include "support/error.h"

namespace treadle::models {
namespace {

using ir::Graph;
using ir::Tensor;

class Gpt2 final : public Decoder {
 public:
  Gpt2(const import::Checkpoint& checkpoint, Weights& weights)
      : Decoder(checkpoint, weights, R"({"max_position_embeddings": 1024, "tie_word_embeddings": true})") {
    epsilon_ = static_cast<float>(config_.number("layer_norm_epsilon", 1e-5));
    require("activation_function", {"gelu_new", "gelu_pytorch_tanh"});
    if (head_dim_ % 2 != 0) fail(config_.source(), ": heads of the odd size ", head_dim_, " are not supported");
  }

 private:
  Tensor embed(const Pass& pass, const Tensor& tokens) override {
    Graph& graph = pass.graph;
    const Tensor places = graph.compute(
        "places", {graph.count}, [&](ir::Axes i) { return min(pass.sequences.position(i[0]), max_context - 1); },
        ir::Type::kI32);
    const ops::Weight table = weights_.matrix("model.embed_positions.weight", max_context, hidden);
    const Tensor words = Decoder::embed(pass, tokens);
    return ops::add(graph, words, ops::embed(graph, places, weights_.use(table)));
  }

  // With frequencies of 0, RoPE changes nothing.
  void prepare_positions(const Pass& pass) override {
    const Tensor still = pass.graph.compute("frequencies", {head_dim_ / 2}, [](ir::Axes) { return 0.0F; });
    rotation_ = ops::rotation(pass.graph, pass.sequences, still);
  }

  Tensor norm(Graph& graph, const std::string& name, const Tensor& x) override {
    return ops::layer_norm(graph, x, vector(name + ".weight", hidden), vector(name + ".bias", hidden), epsilon_);
  }

  Tensor network(Graph& graph, int64_t index, const Tensor& x) override {
    const std::string module = in_layer(index, "mlp.");
    const Tensor up = project(graph, module, "up", x, config_.size("intermediate_size", 4 * hidden));
    return project(graph, module, "down", ops::gelu(graph, up), hidden);
  }

  ops::Scoring scoring(int64_t index) const override {
    const float scale = config_.flag("scale_attn_weights", true) ? Decoder::scoring(index).scale : 1;
    return config_.flag("scale_attn_by_inverse_layer_idx", false) ? scale / static_cast<float>(index + 1) : scale;
  }

  Home home(const std::string& module, const std::string& name, int64_t rows) const override {
    return name == "q" || name == "k" || name == "v" ? home_in_qkv(module, name) : Decoder::home(module, name, rows);
  }

  bool has_bias(const std::string& /*module*/, const std::string& /*name*/) const override { return true; }
};

}  // namespace

std::unique_ptr<Family> make_gpt2(const import::Checkpoint& checkpoint, Weights& weights) {
  return std::make_unique<Gpt2>(checkpoint, weights);
}

}  // namespace treadle::models
