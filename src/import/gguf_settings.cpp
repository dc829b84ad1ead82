// To add a family, add its row to kFamilies, and to the other tables the settings that are new with it.
#include "import/gguf_settings.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "support/error.h"

namespace treadle::import {
namespace {

// These three follow "ARCHITECTURE.". Of two rows for one name, the later wins.
constexpr auto kSettings = std::to_array<Rename>({
    {"embedding_length", "hidden_size"},
    {"feed_forward_length", "intermediate_size"},
    {"block_count", "num_hidden_layers"},
    {"context_length", "max_position_embeddings"},
    {"vocab_size", "vocab_size"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.head_count", "num_key_value_heads"},
    {"attention.head_count_kv", "num_key_value_heads"},
    {"attention.key_length", "head_dim"},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
    {"attention.sliding_window", "sliding_window"},
    {"expert_count", "num_local_experts"},
    {"expert_count", "num_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"attention.layer_norm_epsilon", "layer_norm_epsilon"},
    {"attention.sliding_window_pattern", "sliding_window_pattern"},
    {"rope.freq_base_swa", "rope_local_base_freq"},
    {"attn_logit_softcapping", "attn_logit_softcapping"},
    {"final_logit_softcapping", "final_logit_softcapping"},
});
constexpr auto kRopeSettings = std::to_array<Rename>({
    {"rope.freq_base", "rope_theta"},
    {"rope.scale_linear", "factor"},
    {"rope.scaling.factor", "factor"},
    {"rope.scaling.original_context_length", "original_max_position_embeddings"},
    {"rope.scaling.attn_factor", "attention_factor"},
    {"rope.scaling.yarn_attn_factor", "attention_factor"},
    {"rope.scaling.yarn_beta_fast", "beta_fast"},
    {"rope.scaling.yarn_beta_slow", "beta_slow"},
});
constexpr auto kDeepSeekSettings = std::to_array<Rename>({
    {"attention.head_count", "num_key_value_heads"},
    {"attention.q_lora_rank", "q_lora_rank"},
    {"attention.kv_lora_rank", "kv_lora_rank"},
    {"attention.key_length", "qk_head_dim"},
    {"attention.key_length_mla", "qk_head_dim"},
    {"attention.value_length", "v_head_dim"},
    {"attention.value_length_mla", "v_head_dim"},
    {"rope.dimension_count", "qk_rope_head_dim"},
    {"rope.dimension_count", "head_dim"},
    {"leading_dense_block_count", "first_k_dense_replace"},
    {"expert_count", "n_routed_experts"},
    {"expert_shared_count", "n_shared_experts"},
    {"expert_group_count", "n_group"},
    {"expert_group_used_count", "topk_group"},
    {"expert_weights_scale", "routed_scaling_factor"},
    {"expert_weights_norm", "norm_topk_prob"},
});

// These follow "general.sampling.".
constexpr auto kSamplingSettings = std::to_array<Rename>({
    {"temp", "temperature"},
    {"top_k", "top_k"},
    {"top_p", "top_p"},
    {"min_p", "min_p"},
    {"penalty_repeat", "repetition_penalty"},
});

Json translate(const Gguf& file, std::string_view prefix, std::span<const Rename> table) {
  Json settings = Json::object();
  for (const Rename& row : table) {
    const auto found = file.metadata().find(cat(prefix, row.stored));
    if (found == file.metadata().end()) continue;
    settings[row.name] = std::visit([](const auto& value) { return Json(value); }, found->second);
  }
  return settings;
}

Json rope_settings(const Gguf& file, std::string_view prefix) {
  Json rope = translate(file, prefix, kRopeSettings);
  const double factor = Config(rope, file.path()).number("factor", 0);
  // The format takes a factor with no type as linear, and a factor of 0 as none.
  const std::string type = file.text(cat(prefix, "rope.scaling.type")).value_or("linear");
  const bool plain = type == "none" || (type == "linear" && (factor == 0 || factor == 1));
  if (plain) rope.erase("factor");
  rope["rope_type"] = plain ? "default" : type;
  return rope;
}

// What config.json states, and a GGUF leaves to be seen from its tensors.
void add_implied_settings(Json& settings, const Gguf& file, const std::map<std::string, TensorInfo>& tensors) {
  settings["tie_word_embeddings"] = !tensors.contains("lm_head.weight");
  settings["attention_bias"] = tensors.contains("model.layers.0.self_attn.q_proj.bias");
  settings["mlp_bias"] = tensors.contains("model.layers.0.mlp.up_proj.bias");
  const auto embedding = tensors.find("model.embed_tokens.weight");
  if (embedding != tensors.end() && embedding->second.shape.size() == 2) {
    settings["vocab_size"] = embedding->second.shape[0];
    const std::string& format = embedding->second.format;
    settings["dtype"] = format == "f32" ? "float32" : format == "bf16" ? "bfloat16" : "float16";
  } else if (!settings.contains("vocab_size")) {
    settings["vocab_size"] = file.texts("tokenizer.ggml.tokens").size();
  }
}

void complete_llama(Json& settings, const Gguf& file) {
  if (settings.contains("sliding_window")) settings["model_type"] = "mistral";
  if (settings.contains("num_local_experts")) settings["model_type"] = "mixtral";
  // llama.cpp's converter for llama2.c writes this name and this length, whatever the model was trained for.
  if (file.text("general.name") == "llama" && file.integer("llama.context_length") == 128) {
    settings.erase("max_position_embeddings");
  }
}

void complete_qwen3_moe(Json& settings, const Gguf& /*file*/) { settings["norm_topk_prob"] = true; }

void complete_gemma(Json& settings, const Gguf& file) {
  const Config stated(settings, file.path());
  const bool third = stated.text("model_type") == "gemma3_text";
  // No key holds the scale of the scores. It is the head's size, but for the 27B models, which their depth tells.
  const bool largest = stated.size("num_hidden_layers") == (third ? 62 : 46);
  settings["query_pre_attn_scalar"] =
      largest ? stated.size("hidden_size") / stated.size("num_attention_heads") : stated.size("head_dim");
  if (third && !stated.has("sliding_window")) settings["sliding_window_pattern"] = 1;
}

void complete_deepseek(Json& settings, const Gguf& file) {
  constexpr int64_t kSoftmax = 1;
  constexpr int64_t kSigmoid = 2;
  settings.update(translate(file, "deepseek2.", kDeepSeekSettings));
  const Config stated(settings, file.path());
  const int64_t gating = file.integer("deepseek2.expert_gating_func").value_or(kSoftmax);
  if (gating < 0 || gating > kSigmoid) fail(file.path(), ": the expert_gating_func ", gating, " is not supported");
  if (gating == kSigmoid) settings["model_type"] = "deepseek_v3";
  settings["scoring_func"] = gating == kSigmoid ? "sigmoid" : "softmax";
  settings["norm_topk_prob"] = stated.flag("norm_topk_prob", false);
  settings["qk_nope_head_dim"] = stated.size("qk_head_dim") - stated.size("qk_rope_head_dim");
  for (const char* key : {"n_shared_experts", "first_k_dense_replace"}) settings[key] = stated.number(key, 0);
  if (stated.number("q_lora_rank", 0) == 0) settings["q_lora_rank"] = nullptr;
  if (stated.number("routed_scaling_factor", 0) == 0) settings["routed_scaling_factor"] = 1;
  if (stated.number("n_group", 0) == 0) {
    // Older files leave the groups out. The two published models that have any are known by their sizes.
    const auto has_sizes = [&](int64_t layers, int64_t experts) {
      return stated.size("num_hidden_layers") == layers && stated.size("n_routed_experts", 0) == experts;
    };
    settings["n_group"] = has_sizes(60, 160) || has_sizes(61, 256) ? 8 : 1;
    settings["topk_group"] = has_sizes(60, 160) ? 3 : has_sizes(61, 256) ? 4 : 1;
  }
  const bool grouped = settings["n_group"] != 1;
  settings["topk_method"] = gating == kSigmoid ? "noaux_tc" : grouped ? "group_limited_greedy" : "greedy";
  if (const auto multiplier = file.number("deepseek2.rope.scaling.yarn_log_multiplier")) {
    settings["rope_parameters"]["mscale"] = *multiplier * 10;
    settings["rope_parameters"]["mscale_all_dim"] = *multiplier * 10;
  }
}

constexpr auto kFamilies = std::to_array<GgufFamily>({
    {"deepseek2", "deepseek_v2", true, complete_deepseek},
    {"gemma2", "gemma2", false, complete_gemma},
    {"gemma3", "gemma3_text", false, complete_gemma},
    {"gpt2", "gpt2"},
    {"llama", "llama", true, complete_llama},
    {"phi3", "phi3"},
    {"qwen2", "qwen2"},
    {"qwen3", "qwen3"},
    {"qwen3moe", "qwen3_moe", false, complete_qwen3_moe},
});

}  // namespace

const GgufFamily* find_gguf_family(std::string_view architecture) {
  const auto* family = std::ranges::find(kFamilies, architecture, &GgufFamily::stored);
  return family == kFamilies.end() ? nullptr : family;
}

Json gguf_model_settings(const Gguf& file, const GgufFamily& family, const std::map<std::string, TensorInfo>& tensors) {
  const std::string prefix = cat(family.stored, '.');
  Json settings = translate(file, prefix, kSettings);
  const Config stated(settings, file.path());
  settings["model_type"] = family.model_type;
  if (stated.number("num_local_experts", 0) <= 0) {
    for (const char* key : {"num_local_experts", "num_experts", "num_experts_per_tok"}) settings.erase(key);
  }
  if (stated.number("sliding_window", 0) == 0) settings.erase("sliding_window");
  settings["head_dim"] = stated.size("head_dim", stated.size("hidden_size") / stated.size("num_attention_heads"));
  settings["rope_parameters"] = rope_settings(file, prefix);
  add_implied_settings(settings, file, tensors);
  if (family.complete != nullptr) family.complete(settings, file);

  const double head_dim = Config(settings, file.path()).number("head_dim");
  if (const auto turned = file.integer(prefix + "rope.dimension_count");
      turned && head_dim > 0 && static_cast<double>(*turned) != head_dim) {
    settings["partial_rotary_factor"] = static_cast<double>(*turned) / head_dim;
    settings["rope_parameters"]["partial_rotary_factor"] = static_cast<double>(*turned) / head_dim;
  }
  return settings;
}

Json gguf_sampling_settings(const Gguf& file) { return translate(file, "general.sampling.", kSamplingSettings); }

}  // namespace treadle::import
