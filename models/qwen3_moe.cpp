// Qwen3, with experts in place of the network in most layers.
#include <algorithm>

#include "models/mixture.h"
#include "models/qwen.h"

namespace treadle::models {
namespace {

class Qwen3Moe final : public Qwen3 {
 public:
  using Qwen3::Qwen3;

  bool has_experts() const override { return true; }

 private:
  int64_t window(int64_t /*index*/) const override {
    return config_.flag("use_sliding_window", false) ? config_.size("sliding_window", 0) : 0;
  }

  ir::Tensor network(ir::Graph& graph, int64_t index, const ir::Tensor& x) override {
    const bool listed_as_dense =
        std::ranges::count(config_.numbers("mlp_only_layers"), static_cast<double>(index)) != 0;
    if (listed_as_dense || (index + 1) % config_.size("decoder_sparse_step", 1) != 0)
      return Qwen3::network(graph, index, x);
    require("hidden_act", {"silu", "swish"});
    const Mixture mixture{.module = in_layer(index, "mlp."),
                          .experts = config_.size("num_experts", config_.size("num_local_experts", 128)),
                          .width = config_.size("moe_intermediate_size", 768),
                          .routing = {.chosen = config_.size("num_experts_per_tok", 8),
                                      .normalizes = config_.flag("norm_topk_prob", false)}};
    return mixture.apply(graph, weights_, x, config_.source());
  }
};

}  // namespace

std::unique_ptr<Family> make_qwen3_moe(const import::Checkpoint& checkpoint, Weights& weights) {
  return std::make_unique<Qwen3Moe>(
      checkpoint, weights, R"({"max_position_embeddings": 32768, "sliding_window": 4096, "num_key_value_heads": 4})");
}

}  // namespace treadle::models
