// GPT-2 is older than the names that the other families share, and its files are read under those.
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "import/checkpoint_formats.h"
#include "import/file_checks.h"
#include "import/gguf_settings.h"
#include "support/error.h"

namespace treadle::import {
namespace {

constexpr auto kSettings = std::to_array<Rename>({
    {"n_embd", "hidden_size"},
    {"n_inner", "intermediate_size"},
    {"n_head", "num_attention_heads"},
    {"n_layer", "num_hidden_layers"},
    {"n_positions", "max_position_embeddings"},
});

// A layer's follow "h.N.".
constexpr auto kModules = std::to_array<Rename>({
    {"wte", "embed_tokens"},
    {"wpe", "embed_positions"},
    {"ln_f", "norm"},
    {"ln_1", "input_layernorm"},
    {"attn.c_attn", "self_attn.qkv_proj"},
    {"attn.c_proj", "self_attn.o_proj"},
    {"ln_2", "post_attention_layernorm"},
    {"mlp.c_fc", "mlp.up_proj"},
    {"mlp.c_proj", "mlp.down_proj"},
});

std::string shared_name(std::string_view stored) {
  constexpr std::string_view kWrapper = "transformer.";
  const size_t last_dot = std::min(stored.rfind('.'), stored.size());
  std::string_view module = stored.substr(0, last_dot);
  if (module.starts_with(kWrapper)) module.remove_prefix(kWrapper.size());
  std::string layer;
  if (const size_t dot = module.find('.', 2); module.starts_with("h.") && dot != std::string_view::npos) {
    layer = cat("layers", module.substr(1, dot));
    module.remove_prefix(dot + 1);
  }
  const auto* row = std::ranges::find(kModules, module, &Rename::stored);
  return row == kModules.end() ? std::string(stored) : cat("model.", layer, row->name, stored.substr(last_dot));
}

}  // namespace

void rename_gpt2_settings(Json& settings) {
  for (const Rename& row : kSettings) {
    if (!settings.contains(row.stored) || settings.contains(row.name)) continue;
    Json value = settings[row.stored];
    settings[row.name] = std::move(value);
  }
}

void rename_gpt2_tensors(std::map<std::string, TensorInfo>& tensors) {
  std::map<std::string, TensorInfo> renamed;
  for (auto& [stored, tensor] : tensors) {
    if (stored.ends_with(".attn.bias") || stored.ends_with(".attn.masked_bias")) continue;
    const std::string name = shared_name(stored);
    tensor.transposed = name.ends_with("_proj.weight") && tensor.shape.size() == 2;
    if (tensor.transposed) std::ranges::reverse(tensor.shape);
    if (!renamed.emplace(name, tensor).second) {
      fail(tensor.file, ": has the tensor ", printable(stored), " under two names; keep one set of weights");
    }
  }
  tensors = std::move(renamed);
}

}  // namespace treadle::import
