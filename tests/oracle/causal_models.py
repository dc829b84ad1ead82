"""Small random models of any family that transformers has, and the files that hold them.

model = random_model("qwen3", head_dim=12)
model.write_folder(folder)                  # or write_gguf(path)
error = run_error(treadle, folder, model, "--quantization", "f32", "--device", "cpu")     # from llamas.py
"""

import copy
import dataclasses
import json

import gguf
import numpy as np
import torch
import transformers
from llamas import round_to

SMALL = {
    "hidden_size": 72,
    "intermediate_size": 107,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-3,
}
TOKENS = {"vocab_size": 131, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
ARCHITECTURES = {
    "mistral": "llama",
    "mixtral": "llama",
    "gemma3_text": "gemma3",
    "qwen3_moe": "qwen3moe",
    "deepseek_v2": "deepseek2",
    "deepseek_v3": "deepseek2",
}
# From a setting of transformers to its key in a GGUF file.
COUNTS = {
    "num_hidden_layers": "block_count",
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "n_inner": "feed_forward_length",
    "max_position_embeddings": "context_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "sliding_window": "attention.sliding_window",
    "num_local_experts": "expert_count",
    "n_routed_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "n_shared_experts": "expert_shared_count",
    "n_group": "expert_group_count",
    "topk_group": "expert_group_used_count",
    "first_k_dense_replace": "leading_dense_block_count",
    "q_lora_rank": "attention.q_lora_rank",
    "kv_lora_rank": "attention.kv_lora_rank",
    "qk_rope_head_dim": "rope.dimension_count",
    "original_max_position_embeddings": "rope.scaling.original_context_length",
}
REALS = {
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "layer_norm_epsilon": "attention.layer_norm_epsilon",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "routed_scaling_factor": "expert_weights_scale",
    "rope_theta": "rope.freq_base",
    "factor": "rope.scaling.factor",
}


def is_transposed(key):
    """GPT-2's products."""
    return key.endswith(("c_attn.weight", "c_proj.weight", "c_fc.weight"))


def is_router(key):
    return key.endswith("mlp.gate.weight")


@dataclasses.dataclass(frozen=True)
class CausalModel:
    config: dict
    module: torch.nn.Module

    def logits(self, ids):
        """After each of the tokens, from one pass in f32."""
        with torch.no_grad():
            return self.module(torch.tensor([list(ids)])).logits[0].numpy()

    def rounded(self, name):
        """As `--quantization name` leaves it: vectors and routers stay as they are."""
        module = copy.deepcopy(self.module)
        for key, parameter in module.named_parameters():
            if parameter.ndim > 1 and not is_router(key):
                rows = parameter.data.T if is_transposed(key) else parameter.data.flatten(0, -2)
                rows.copy_(torch.tensor(round_to(rows.numpy(), name)))
        return CausalModel(self.config, module)

    def write_folder(self, folder, spelled_out=False):
        """config.json holds the keys that were given, or if `spelled_out` all that transformers writes today."""
        self.module.save_pretrained(folder)
        if not spelled_out:
            (folder / "config.json").write_text(json.dumps(self.config, indent=2))
        return self

    def write_gguf(self, path, split_latent=True):
        """In f32, with llama.cpp's conventions. Without `split_latent`, DeepSeek's kv_b_proj stays whole."""
        settings = self.module.config
        architecture = ARCHITECTURES.get(settings.model_type, settings.model_type)
        writer = gguf.GGUFWriter(path, architecture)
        add_settings(writer, settings)
        if architecture == "deepseek2":
            add_deepseek_settings(writer, settings, split_latent)
        number = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
        names = gguf.get_tensor_name_map(number, settings.num_hidden_layers)
        for key, tensor in self.module.state_dict().items():
            if key == "lm_head.weight" and settings.tie_word_embeddings:
                continue
            for name, values in gguf_tensors(key, tensor.numpy(), settings, architecture, split_latent):
                writer.add_tensor(names.get_name(name, (".weight", ".bias")), np.ascontiguousarray(values))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return self


def gguf_tensors(key, values, settings, architecture, split_latent):
    if is_transposed(key):
        values = values.T
    if architecture.startswith("gemma") and key.endswith("norm.weight"):
        values = values + 1
    if architecture == "llama" and (".q_proj." in key or ".k_proj." in key):
        head_dim = settings.head_dim or settings.hidden_size // settings.num_attention_heads
        values = values[np.arange(len(values)).reshape(-1, 2, head_dim // 2).swapaxes(1, 2).ravel()]
    if key.endswith("experts.gate_up_proj"):
        halves = zip(["gate", "up"], np.split(values, 2, axis=1), strict=True)
        return [(key.replace("gate_up", name) + ".weight", half) for name, half in halves]
    if key.endswith("experts.down_proj"):
        key += ".weight"
    if "kv_b_proj" in key and split_latent:
        by_head = values.reshape(settings.num_attention_heads, -1, values.shape[1])
        keys, values = np.split(by_head, [settings.qk_nope_head_dim], axis=1)
        return [(key.replace("kv_b", "k_b"), keys.swapaxes(1, 2)), (key.replace("kv_b", "v_b"), values)]
    return [(key.replace("correction_bias", "correction.bias"), values)]


def rope_of(settings):
    rope = getattr(settings, "rope_parameters", None) or {}
    return rope.get("full_attention", rope)


def add_settings(writer, settings):
    rope = rope_of(settings)
    for table, add in [(COUNTS, writer.add_uint32), (REALS, writer.add_float32)]:
        stated = {key: value for name, key in table.items() if (value := rope.get(name, getattr(settings, name, 0)))}
        for key, value in stated.items():
            if key != "attention.key_length" or writer.arch != "deepseek2":
                add(f"{writer.arch}.{key}", value)
    if rope.get("rope_type") in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
    if rope.get("rope_type") == "longrope":
        for length in ["long", "short"]:
            writer.add_tensor(f"rope_factors_{length}.weight", np.array(rope[f"{length}_factor"], np.float32))


def add_deepseek_settings(writer, settings, split_latent):
    key_length = settings.qk_nope_head_dim + settings.qk_rope_head_dim
    writer.add_key_length(settings.kv_lora_rank + settings.qk_rope_head_dim if split_latent else key_length)
    writer.add_value_length(settings.kv_lora_rank if split_latent else settings.v_head_dim)
    if split_latent:
        writer.add_key_length_mla(key_length)
        writer.add_value_length_mla(settings.v_head_dim)
    writer.add_expert_weights_norm(bool(settings.norm_topk_prob))
    if settings.model_type == "deepseek_v3":
        writer.add_expert_gating_func(gguf.ExpertGatingFuncType.SIGMOID)
    if mscale := rope_of(settings).get("mscale_all_dim"):
        writer.add_rope_scaling_yarn_log_mul(0.1 * mscale)


def random_model(model_type, seed=0, sizes=SMALL, **keys):
    """Takes the keys of config.json. Products keep their input's size, norms are not 1, and biases are not 0."""
    config = {"model_type": model_type} | TOKENS | sizes | keys
    settings = transformers.AutoConfig.for_model(**copy.deepcopy(config))
    # The default attention drops Gemma 2's soft cap, and the default experts refuse odd widths.
    eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
    module = transformers.AutoModelForCausalLM.from_config(settings, **eager).float().eval()
    random = np.random.default_rng(seed)
    buffers = [(key, buffer) for key, buffer in module.named_buffers() if key.endswith("correction_bias")]
    for key, tensor in [*module.named_parameters(), *buffers]:
        values = random.standard_normal(tuple(tensor.shape), np.float32)
        if values.ndim == 1:
            values = values * 0.3 + (key.endswith("weight") and not model_type.startswith("gemma"))
        elif tensor is module.get_input_embeddings().weight:
            # Tied and any larger, a token's own logit would dwarf the others, and their errors too.
            values *= 0.2 if settings.tie_word_embeddings else 1
        else:
            values /= values.shape[0 if is_transposed(key) else -1] ** 0.5
        tensor.data.copy_(torch.tensor(values))
    return CausalModel(config, module)
