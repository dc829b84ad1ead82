#include "models/qwen.h"

namespace treadle::models {

bool Qwen2::has_bias(const std::string& /*module*/, const std::string& name) const {
  return name == "q" || name == "k" || name == "v";
}

int64_t Qwen2::window(int64_t index) const {
  const bool late = static_cast<double>(index) >= config_.number("max_window_layers", 28);
  return slides(index, late) && config_.flag("use_sliding_window", false) ? config_.size("sliding_window", 0) : 0;
}

bool Qwen3::has_bias(const std::string& module, const std::string& /*name*/) const {
  return module.ends_with("self_attn.") && config_.flag("attention_bias", false);
}

ops::Halves Qwen3::project_heads(ir::Graph& graph, const std::string& module, const std::string& name,
                                 const ir::Tensor& x, int64_t heads) {
  return norm_heads(graph, module + name + "_norm", Qwen2::project_heads(graph, module, name, x, heads));
}

std::unique_ptr<Family> make_qwen2(const import::Checkpoint& checkpoint, Weights& weights) {
  return std::make_unique<Qwen2>(checkpoint, weights, R"({"max_position_embeddings": 32768, "sliding_window": 4096})");
}

std::unique_ptr<Family> make_qwen3(const import::Checkpoint& checkpoint, Weights& weights) {
  return std::make_unique<Qwen3>(checkpoint, weights,
                                 R"({"max_position_embeddings": 32768, "sliding_window": 4096, "head_dim": 128})");
}

}  // namespace treadle::models
