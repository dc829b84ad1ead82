"""Routing and grouped products against transformers. test_families.py has the plain case of each family."""

import json

import pytest
import safetensors.torch
import torch
from causal_models import SMALL
from llamas import run_error
from test_families import model_of

EXACT = 1e-4
QUANTIZED = 4e-2
F32 = ["--quantization", "f32"]
LENGTH = 70

GROUPS = {"n_group": 4, "topk_group": 2}
# Shapes that the matrix instructions take, with a latent that is wider than one tile.
ALIGNED = {
    "sizes": SMALL | {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1},
    "num_key_value_heads": 2,
    "first_k_dense_replace": 0,
    "moe_intermediate_size": 32,
    "q_lora_rank": 32,
    "kv_lora_rank": 256,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 64,
    "v_head_dim": 32,
}


def error_of(treadle, path, model, device, *flags, **options):
    return run_error(treadle, path, model, "--device", device, *flags, length=LENGTH, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("deepseek_v2", GROUPS | {"topk_method": "group_limited_greedy", "routed_scaling_factor": 16.0}),
        ("deepseek_v3", {"rope_interleave": False, "norm_topk_prob": False}),
        ("qwen3_moe", {"mlp_only_layers": [0], "norm_topk_prob": False}),
    ],
)
def test_other_settings_match_transformers(treadle, tmp_path, family, changes):
    model = model_of(family, **changes).write_folder(tmp_path, spelled_out=True)
    assert error_of(treadle, tmp_path, model, "cpu", *F32) < EXACT


@pytest.mark.parametrize("family", ["mixtral", pytest.param("deepseek_v3", marks=pytest.mark.slow)])
def test_experts_may_be_stored_fused(treadle, tmp_path, family):
    model = model_of(family)
    model.module.save_pretrained(tmp_path, save_original_format=False)
    assert "model.layers.1.mlp.experts.gate_up_proj" in safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert error_of(treadle, tmp_path, model, "cpu", *F32) < EXACT


def with_fixed_choice(model):
    """Experts 0, 1 and 3 get every token and the rest none, so no rounding can change the choice."""
    for key, bias in model.module.named_buffers():
        if key.endswith("correction_bias"):
            bias[[0, 1, 3]] += 9
    return model


def test_an_expert_may_get_every_token_or_none(treadle, device, tmp_path, request):
    if device != "cpu" and not request.config.getoption("--full"):
        pytest.skip("slow: run with --full")
    model = with_fixed_choice(model_of("deepseek_v3", **ALIGNED)).write_folder(tmp_path).rounded("q4_0")
    assert error_of(treadle, tmp_path, model, device, "--quantization", "q4_0") < QUANTIZED


@pytest.mark.slow
@pytest.mark.parametrize("gpu", ["gfx1100", "gfx942"])
@pytest.mark.parametrize("family", ["deepseek_v3", "mixtral"])
def test_emulated_amd_code_matches_transformers(treadle, emulating, tmp_path, family, gpu):
    changes = ALIGNED if family == "deepseek_v3" else {"sizes": ALIGNED["sizes"]}
    model = with_fixed_choice(model_of(family, **changes)).write_folder(tmp_path).rounded("f16")
    assert error_of(treadle, tmp_path, model, "rocm", "--quantization", "f16", env=emulating(gpu)) < 2e-2


def test_the_layer_that_predicts_a_second_token_is_left_out(treadle, tmp_path):
    model = model_of("deepseek_v3", num_hidden_layers=1).write_folder(tmp_path)
    file = tmp_path / "model.safetensors"
    tensors = {key: tensor.clone() for key, tensor in safetensors.torch.load_file(file).items()}
    safetensors.torch.save_file(tensors | {"model.layers.1.enorm.weight": torch.ones(72)}, file)
    assert "enorm" in treadle.error("generate", tmp_path, "--prompt-ids", 1, "--device", "cpu")
    (tmp_path / "config.json").write_text(json.dumps(model.config | {"num_nextn_predict_layers": 1}))
    assert error_of(treadle, tmp_path, model, "cpu", *F32) < EXACT


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"scoring_func": "softmax"}, "softmax"),
        ({"n_group": 5}, "5 equal groups"),
        ({"moe_layer_freq": 2}, "moe_layer_freq"),
    ],
)
def test_other_routing_is_refused_by_name(treadle, tmp_path, changes, named):
    model = model_of("deepseek_v3").write_folder(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(model.config | changes))
    assert named in treadle.error("generate", tmp_path, "--prompt-ids", 1, "--device", "cpu")
