// Mixtral: Mistral, with experts in place of each layer's network.
#include "models/decoder.h"
#include "models/mixture.h"
#include "models/rope.h"

namespace treadle::models {
namespace {

class Mixtral final : public Decoder {
 public:
  using Decoder::Decoder;

  bool has_experts() const override { return true; }

 private:
  void prepare_positions(const Pass& pass) override {
    rotation_ =
        rope(pass, checkpoint_, config_.section("rope_parameters").with_defaults(R"({"rope_theta": 1e6})"), head_dim_);
  }

  int64_t window(int64_t /*index*/) const override { return config_.size("sliding_window", 0); }

  ir::Tensor network(ir::Graph& graph, int64_t index, const ir::Tensor& x) override {
    require("hidden_act", {"silu", "swish"});
    Mixture mixture{.module = in_layer(index, "mlp."),
                    .experts = config_.size("num_local_experts", 8),
                    .width = config_.size("intermediate_size"),
                    .routing = {.chosen = config_.size("num_experts_per_tok", 2), .normalizes = true}};
    if (!weights_.has(mixture.module + "gate.weight")) {
      mixture.module = in_layer(index, "block_sparse_moe.");
      mixture.names = {"w1", "w3", "w2"};
    }
    return mixture.apply(graph, weights_, x, config_.source());
  }
};

}  // namespace

std::unique_ptr<Family> make_mixtral(const import::Checkpoint& checkpoint, Weights& weights) {
  return std::make_unique<Mixtral>(
      checkpoint, weights, R"({"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "num_key_value_heads": 8})");
}

}  // namespace treadle::models
