"""The kernels of Vulkan devices that offer less than the one at hand."""

import pytest
from llamas import random_llama, run_error

# Products with quantized weights round their other operand to 8 bits.
QUANTIZED = 4e-2


@pytest.mark.parametrize(
    "hidden",
    [
        "matrix",  # as on a Steam Deck
        pytest.param("float16", marks=pytest.mark.slow),
        pytest.param("float16,int8-dot,storage,subgroup", marks=pytest.mark.slow),
    ],
)
def test_a_model_gives_the_same_logits_without(treadle, device, tmp_path, hidden):
    if not device.startswith("vulkan"):
        pytest.skip(f"{device} is not a Vulkan device")
    sizes = {"hidden_size": 128, "intermediate_size": 256, "vocab_size": 160, "head_dim": 32}
    llama = random_llama(**sizes, num_attention_heads=4, num_key_value_heads=2).write_folder(tmp_path)
    flags = ["--quantization", "q4f16_1", "--device", device]
    env = {"TREADLE_VULKAN_WITHOUT": hidden}
    assert run_error(treadle, tmp_path, llama.rounded("q4f16_1"), *flags, length=70, env=env) < QUANTIZED
