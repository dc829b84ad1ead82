"""Each family against transformers, from a folder and from a GGUF file."""

import json

import pytest
import safetensors.torch
import torch
from causal_models import random_model
from llamas import run_error

EXACT = 1e-4
QUANTIZED = 4e-2
F32 = ["--quantization", "f32"]
# Longer than every window, and than a page of the cache.
LENGTH = 45

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LONG_ROPE = {
    "type": "longrope",
    "short_factor": [1.0, 1.1, 1.3, 1.4, 1.7, 2.0],
    "long_factor": [1.2, 1.9, 3.0, 4.4, 6.1, 8.0],
}
GEMMA = {"head_dim": 20, "query_pre_attn_scalar": 7, "sliding_window": 11}
DEEPSEEK = {
    "num_key_value_heads": 6,
    "kv_lora_rank": 24,
    "qk_nope_head_dim": 14,
    "qk_rope_head_dim": 8,
    "v_head_dim": 10,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 21,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "routed_scaling_factor": 1.7,
    "rope_scaling": YARN | {"mscale": 0.7, "mscale_all_dim": 0.7},
}
FAMILIES = {
    "mistral": {"sliding_window": 13, "head_dim": 10},
    "qwen2": {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1, "tie_word_embeddings": True},
    "qwen3": {"head_dim": 22, "rope_scaling": YARN, "rope_theta": 500.0},
    "gemma2": GEMMA | {"attn_logit_softcapping": 1.5, "final_logit_softcapping": 2.5},
    "gemma3_text": GEMMA | {"sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "phi3": {"sliding_window": 17, "original_max_position_embeddings": 32, "rope_scaling": LONG_ROPE},
    "gpt2": {"sizes": {"n_embd": 66, "n_head": 3, "n_layer": 2, "n_positions": 99, "layer_norm_epsilon": 1e-3}},
    "mixtral": {"sliding_window": 13, "num_local_experts": 5, "num_experts_per_tok": 2},
    "qwen3_moe": {"moe_intermediate_size": 21, "num_experts": 7, "num_experts_per_tok": 3, "norm_topk_prob": True},
    "deepseek_v2": DEEPSEEK | {"q_lora_rank": None, "n_shared_experts": 2},
    "deepseek_v3": DEEPSEEK | {"q_lora_rank": 19, "n_shared_experts": 1, "n_group": 3, "topk_group": 2},
}
# What a GGUF file has no key for.
IN_GGUF = {
    "qwen2": {"use_sliding_window": False},
    "gemma2": {"query_pre_attn_scalar": 20},
    "gemma3_text": {"query_pre_attn_scalar": 20, "sliding_window_pattern": 6, "num_hidden_layers": 6},
}


def model_of(family, **changes):
    return random_model(family, **FAMILIES[family] | changes)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_folder_matches_transformers(treadle, device, tmp_path, family, request):
    if device != "cpu" and family != "gemma3_text" and not request.config.getoption("--full"):
        pytest.skip("slow: run with --full")
    model = model_of(family).write_folder(tmp_path)
    assert run_error(treadle, tmp_path, model, *F32, "--device", device, length=LENGTH) < EXACT


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_gguf_matches_transformers(treadle, tmp_path, family):
    path = tmp_path / "model.gguf"
    model = model_of(family, **IN_GGUF.get(family, {})).write_gguf(path, split_latent=family != "deepseek_v2")
    assert run_error(treadle, path, model, *F32, "--device", "cpu", length=LENGTH) < EXACT


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gemma3_text", "gpt2"])
def test_a_quantized_folder_matches_transformers(treadle, device, tmp_path, family):
    model = model_of(family).write_folder(tmp_path, spelled_out=True).rounded("q8_0")
    assert run_error(treadle, tmp_path, model, "--quantization", "q8_0", "--device", device, length=LENGTH) < QUANTIZED


@pytest.mark.slow
def test_long_rope_takes_its_short_factors_for_a_short_text(treadle, tmp_path):
    model = model_of("phi3").write_folder(tmp_path, spelled_out=True)
    assert run_error(treadle, tmp_path, model, *F32, "--device", "cpu", length=20) < EXACT


@pytest.mark.slow
@pytest.mark.parametrize(
    "more",
    [
        {"mscale": 1.3, "mscale_all_dim": 0.7, "truncate": False, "beta_fast": 4.0, "beta_slow": 0.5},
        {"attention_factor": 0.8, "beta_fast": 1.0, "beta_slow": 1.0},
    ],
)
def test_yarn_heeds_all_its_settings(treadle, tmp_path, more):
    model = model_of("qwen3", rope_scaling=YARN | more, num_hidden_layers=1).write_folder(tmp_path)
    assert run_error(treadle, tmp_path, model, *F32, "--device", "cpu", length=LENGTH) < EXACT


@pytest.mark.slow
def test_gemma_3_runs_without_the_part_that_reads_images(treadle, tmp_path):
    model = model_of("gemma3_text", rope_local_base_freq=300.0).write_folder(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma3", "text_config": model.config}))
    file = tmp_path / "model.safetensors"
    tensors = {f"language_model.{key}": tensor.clone() for key, tensor in safetensors.torch.load_file(file).items()}
    safetensors.torch.save_file(tensors | {"vision_tower.vision_model.post_layernorm.bias": torch.ones(3)}, file)
    assert run_error(treadle, tmp_path, model, *F32, "--device", "cpu", length=LENGTH) < EXACT


@pytest.mark.parametrize(
    ("family", "changes", "named"),
    [
        ("mistral", {"model_type": "ministral3"}, "ministral3"),
        ("qwen2", {"layer_types": ["full_attention", "linear_attention"]}, "linear_attention"),
        ("qwen2", {"model_type": "qwen3", "head_dim": 12}, "q_norm"),
        ("qwen3", {"model_type": "llama"}, "k_norm"),
        ("gemma2", {"hidden_activation": "relu"}, "relu"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("phi3", {"partial_rotary_factor": 0.75}, "partial RoPE"),
        ("phi3", {"rope_scaling": LONG_ROPE | {"long_factor": [1.0]}}, "long_factor"),
        ("gpt2", {"activation_function": "gelu"}, "'gelu'"),
    ],
)
def test_a_near_relative_is_refused_by_name(treadle, tmp_path, family, changes, named):
    model = model_of(family).write_folder(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(model.config | changes))
    assert named in treadle.error("generate", tmp_path, "--prompt-ids", 1, "--max-tokens", 1, "--device", "cpu")
