// A GGUF file under Hugging Face's names. To add a family, add its row to kFamilies, and to the other tables the
// settings and tensors that are new with it.
#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "import/checkpoint_formats.h"
#include "import/file_checks.h"
#include "import/gguf.h"
#include "support/error.h"

namespace treadle::import {
namespace {

struct Family {
  std::string_view stored;  // general.architecture
  std::string_view model_type;
  std::string_view model_type_with_experts;
  bool rope_turns_neighbours;
};

constexpr auto kFamilies = std::to_array<Family>({
    {"llama", "llama", "mixtral", true},
});

struct Rename {
  std::string_view stored;
  std::string_view name;
};

// These two follow "ARCHITECTURE.". Of two rows for one name, the later wins.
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
    {"expert_used_count", "num_experts_per_tok"},
});
constexpr auto kRopeSettings = std::to_array<Rename>({
    {"rope.freq_base", "rope_theta"},
    {"rope.scale_linear", "factor"},
    {"rope.scaling.factor", "factor"},
    {"rope.scaling.original_context_length", "original_max_position_embeddings"},
});

// These follow "general.sampling.".
constexpr auto kSamplingSettings = std::to_array<Rename>({
    {"temp", "temperature"},
    {"top_k", "top_k"},
    {"top_p", "top_p"},
    {"min_p", "min_p"},
    {"penalty_repeat", "repetition_penalty"},
});

// Tensors end in ".weight" or ".bias", and a layer's follow "blk.N.".
constexpr auto kModelTensors = std::to_array<Rename>({
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
});
constexpr auto kLayerTensors = std::to_array<Rename>({
    {"attn_norm", "input_layernorm"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_output", "self_attn.o_proj"},
    {"ffn_norm", "post_attention_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
});

// A GGUF has room for one end token where generation_config.json lists several, so the rest are known by spelling.
constexpr auto kEndTokens = std::to_array<std::string_view>(
    {"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|end|>", "<end_of_turn>"});
constexpr int64_t kControlToken = 3;

// A tensor that no table names keeps the file's name, so that the model can refuse what it would not use.
std::string tensor_name(const std::string& stored) {
  const size_t last_dot = std::min(stored.rfind('.'), stored.size());
  std::string_view stem = std::string_view(stored).substr(0, last_dot);
  std::span<const Rename> table = kModelTensors;
  std::string prefix;
  if (const size_t dot = stem.find('.', 4); stem.starts_with("blk.") && dot != std::string_view::npos) {
    prefix = cat("model.layers.", stem.substr(4, dot - 4), '.');
    stem.remove_prefix(dot + 1);
    table = kLayerTensors;
  }
  const auto row = std::ranges::find(table, stem, &Rename::stored);
  return row == table.end() ? stored : cat(prefix, row->name, stored.substr(last_dot));
}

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

Json model_settings(const Gguf& file, const Family& family, const std::map<std::string, TensorInfo>& tensors) {
  const std::string prefix = cat(family.stored, '.');
  Json settings = translate(file, prefix, kSettings);
  const Config stated(settings, file.path());
  const bool experts = stated.number("num_local_experts", 0) > 0;
  settings["model_type"] = experts ? family.model_type_with_experts : family.model_type;
  if (!experts) {
    settings.erase("num_local_experts");
    settings.erase("num_experts_per_tok");
  }
  if (stated.number("sliding_window", 0) == 0) settings.erase("sliding_window");
  // llama.cpp's converter for llama2.c writes this name and this length, whatever the model was trained for.
  if (file.text("general.name") == "llama" && stated.number("max_position_embeddings", 0) == 128) {
    settings.erase("max_position_embeddings");
  }
  const int64_t head_dim = stated.size("head_dim", stated.size("hidden_size") / stated.size("num_attention_heads"));
  settings["head_dim"] = head_dim;

  Json rope = rope_settings(file, prefix);
  const int64_t turned = file.integer(prefix + "rope.dimension_count").value_or(head_dim);
  if (turned != head_dim && head_dim > 0) {
    const double fraction = static_cast<double>(turned) / static_cast<double>(head_dim);
    settings["partial_rotary_factor"] = fraction;
    rope["partial_rotary_factor"] = fraction;
  }
  settings["rope_parameters"] = rope;
  add_implied_settings(settings, file, tensors);
  return settings;
}

std::vector<float> read_rope_divisors(const TensorInfo& tensor) {
  if (tensor.format != "f32" || tensor.shape.size() != 1 || tensor.shape[0] > 65'536) {
    fail(tensor.file, ": ", tensor.stored_name, " is ", tensor.format, " [", join(tensor.shape),
         "], but must be a short f32 vector; convert the model again");
  }
  std::vector<float> divisors(tensor.shape[0]);
  InputFile(tensor.file).read(tensor.offset, std::as_writable_bytes(std::span(divisors)));
  for (const float divisor : divisors) {
    if (!std::isfinite(divisor) || divisor <= 0) {
      fail(tensor.file, ": ", tensor.stored_name, " holds ", divisor, ", but must be positive; the file is damaged");
    }
  }
  return divisors;
}

void add_stop_tokens(Checkpoint& checkpoint, const Gguf& file) {
  for (const std::string_view kind : {"eos", "eot", "eom"}) {
    add_stop_token(checkpoint, file.integer(cat("tokenizer.ggml.", kind, "_token_id")).value_or(-1));
  }
  const auto tokens = file.texts("tokenizer.ggml.tokens");
  const auto types = file.integers("tokenizer.ggml.token_type");
  for (const std::string_view spelling : kEndTokens) {
    const auto id = std::ranges::find(tokens, spelling) - tokens.begin();
    if (id < std::ssize(tokens) && id < std::ssize(types) && types[id] == kControlToken) add_stop_token(checkpoint, id);
  }
}

}  // namespace

Checkpoint open_gguf_checkpoint(const Path& path) {
  const Gguf file(path);
  if (const int64_t parts = file.integer("split.count").value_or(1); parts > 1) {
    fail(path, ": is one of ", parts, " parts of a split GGUF, which is not supported; join them with ",
         "`llama-gguf-split --merge`");
  }
  if (file.text("general.type") == "adapter") fail(path, ": holds an adapter; merge it into its base model first");
  const std::optional<std::string> architecture = file.text("general.architecture");
  if (!architecture) fail(path, ": has no general.architecture, so it is not a model");
  const auto* family = std::ranges::find(kFamilies, *architecture, &Family::stored);
  const bool known = family != kFamilies.end();

  Checkpoint checkpoint{.path = path, .name = path.stem(), .files = {path}};
  for (const TensorInfo& tensor : file.tensors()) {
    if (known && tensor.stored_name == "rope_freqs.weight") {
      checkpoint.rope_divisors = read_rope_divisors(tensor);
    } else if (!checkpoint.tensors.emplace(known ? tensor_name(tensor.stored_name) : tensor.stored_name, tensor)
                    .second) {
      fail(path, ": has the tensor ", printable(tensor.stored_name), " under two names; convert the model again");
    }
  }
  // One family's keys can mean something else in another, so an unknown one is given its name and no more.
  const Json settings = known ? model_settings(file, *family, checkpoint.tensors)
                              : Json{{"model_type", *architecture}, {"rope_parameters", {{"rope_type", "default"}}}};
  checkpoint.config = Config(settings, path);
  checkpoint.architecture = printable(checkpoint.config.text("model_type"));
  checkpoint.generation = Config(translate(file, "general.sampling.", kSamplingSettings), path);
  checkpoint.rope_turns_neighbours = known && family->rope_turns_neighbours;
  add_stop_tokens(checkpoint, file);
  return checkpoint;
}

}  // namespace treadle::import
