"""The models that the benchmarks time, cut to four layers, on a real GPU."""

import subprocess
import sys

import gguf
import numpy as np
import pytest
import torch
import transformers
from conftest import CHOSEN_DEVICES, DEVICES, ROOT
from llamas import generate, relative_error

pytestmark = pytest.mark.skipif(not CHOSEN_DEVICES, reason="too large for a software GPU: set TREADLE_TEST_DEVICES")

LAYERS = 4
LLAMA_2_7B = {"hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 32000}


@pytest.fixture(scope="module")
def timed_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("timed") / "llama.gguf"
    script = ROOT / "benchmarks/random_gguf.py"
    subprocess.run([sys.executable, script, "llama-2-7b", path, "--layers", str(LAYERS)], check=True)
    return path


@pytest.fixture(scope="module")
def reference(timed_file):
    """Transformers in f32, on the weights as the gguf package decodes them."""
    config = transformers.LlamaConfig(**LLAMA_2_7B, num_hidden_layers=LAYERS, rms_norm_eps=1e-5)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = transformers.LlamaForCausalLM(config).float().eval()
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(timed_file).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, LAYERS)
    for key, parameter in model.named_parameters():
        tensor = stored[names.get_name(key, try_suffixes=(".weight",))]
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        if ".q_proj." in key or ".k_proj." in key:
            values = values.reshape(-1, config.head_dim // 2, 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        parameter.data.copy_(torch.tensor(values))
    return model


# The first stays with the decode kernel for short sequences. The second takes two chunks, and cuts attention in parts.
@pytest.mark.parametrize("length", [200, 700])
@pytest.mark.parametrize("device", DEVICES)
def test_the_timed_model_matches_transformers(treadle, timed_file, reference, device, length):
    prompt = np.random.default_rng(length).integers(0, LLAMA_2_7B["vocab_size"], length).tolist()
    tokens, logits = generate(treadle, timed_file, prompt, "--device", device, "--context", 1024)
    with torch.no_grad():
        expected = reference(torch.tensor([prompt + tokens[:-1]], device=reference.device)).logits[0, length - 1 :]
    error = relative_error(logits, expected.cpu().numpy())
    print(f"{device}, {length} tokens: {error:.4f}")
    assert error < 4e-2
