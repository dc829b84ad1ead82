"""The models that the benchmarks time, cut to four layers, on a real GPU, with the tuning records that ship."""

import subprocess
import sys

import gguf
import numpy as np
import pytest
import torch
import transformers
from conftest import CHOSEN_DEVICES, DEVICES, ROOT
from llamas import relative_error

pytestmark = pytest.mark.skipif(not CHOSEN_DEVICES, reason="too large for a software GPU: set TREADLE_TEST_DEVICES")

LAYERS = 4
STEPS = 3
KEYS = ["hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads", "vocab_size", "rope_theta"]
SIZES = {
    "llama-2-7b": [4096, 11008, 32, 32, 32000, 1e4],
    "llama-3.1-8b": [4096, 14336, 32, 8, 128256, 5e5],
    "llama-3.2-1b": [2048, 8192, 32, 8, 128256, 5e5],
    "deepseek-v2-lite": [2048, 10944, 16, 16, 102400, 1e4],
}
DEEPSEEK = {
    "q_lora_rank": None,
    "first_k_dense_replace": 1,
    "n_routed_experts": 64,
    "num_experts_per_tok": 6,
    "moe_intermediate_size": 1408,
    "n_shared_experts": 2,
}
# Batch and depth. 512 is the timed prefill, and 64 the middle of the timed decoding. 100 and 350 reach the
# functions for shorter chunks.
WORK = {
    "llama-2-7b": [(1, 64), (1, 100), (1, 350), (1, 512)],
    "llama-3.1-8b": [(1, 64), (1, 4096), (32, 128)],
    "llama-3.2-1b": [(1, 64)],
    "deepseek-v2-lite": [(1, 64), (1, 350), (1, 512), (1, 4096)],
}


def reference_for(shape, path):
    """Transformers in f32, on the weights as the gguf package decodes them."""
    is_llama = shape.startswith("llama")
    settings = dict(zip(KEYS, SIZES[shape], strict=True)) | ({} if is_llama else DEEPSEEK)
    config = transformers.AutoConfig.for_model(
        "llama" if is_llama else "deepseek_v2", **settings, num_hidden_layers=LAYERS, rms_norm_eps=1e-5
    )
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager").float().eval()
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA if is_llama else gguf.MODEL_ARCH.DEEPSEEK2, LAYERS)

    def decoded(key):
        tensor = stored[names.get_name(key.removesuffix(".weight")) + ".weight"]
        return torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type), device=model.device)

    for key, parameter in model.named_parameters():
        if key.endswith("gate_up_proj"):
            values = torch.cat([decoded(key.replace("gate_up", half)) for half in ["gate", "up"]], 1)
        elif "kv_b_proj" in key:
            values = torch.cat([decoded(key.replace("kv_b", "k_b")).mT, decoded(key.replace("kv_b", "v_b"))], 1)
        elif is_llama and (".q_proj." in key or ".k_proj." in key):
            values = decoded(key).unflatten(0, (-1, config.head_dim // 2, 2)).transpose(1, 2)
        else:
            values = decoded(key)
        parameter.data.copy_(values.reshape(parameter.shape))
    return model


@pytest.fixture(scope="module", params=SIZES)
def timed(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("timed") / "model.gguf"
    script = ROOT / "benchmarks/random_gguf.py"
    subprocess.run([sys.executable, script, request.param, path, "--layers", str(LAYERS)], check=True)
    return request.param, path, reference_for(request.param, path)


@pytest.mark.parametrize("device", DEVICES)
def test_the_timed_model_matches_transformers(treadle, timed, device, tmp_path):
    shape, path, reference = timed
    cache = {"TREADLE_CACHE": tmp_path}
    treadle("generate", path, "--device", device, "--prompt-ids", 1, "--max-tokens", 1, "--context", 32, env=cache)
    (manifest,) = tmp_path.glob("packages/*/manifest.json")
    errors = {}
    for batch, depth in WORK[shape]:
        ids = np.random.default_rng(depth).integers(0, reference.config.vocab_size, (batch, depth + STEPS), np.int32)
        ids.tofile(tmp_path / "ids")
        words = [manifest.parent, device, batch, depth, tmp_path / "ids", tmp_path / "logits"]
        subprocess.run([treadle.binary.with_name("decode_batch"), *map(str, words)], check=True)
        with torch.no_grad():
            expected = reference(torch.tensor(ids, device=reference.device).long(), logits_to_keep=STEPS + 1).logits
        expected = expected.transpose(0, 1).flatten(0, 1).cpu().numpy()
        errors[batch, depth] = relative_error(
            np.fromfile(tmp_path / "logits", np.float32).reshape(expected.shape), expected
        )
    print(shape, device, {work: round(error, 4) for work, error in errors.items()})
    assert all(error < 4e-2 for error in errors.values())
