"""GGUF's weight formats against the gguf package, in files that mix them and in files that are split."""

import gguf
import numpy as np
import pytest
from llamas import Llama, add_settings, ggml_type, random_llama, run_error

EXACT = 1e-4
QUANTIZED = 4e-2
ONE_TOKEN = ["--prompt-ids", 1, "--max-tokens", 1, "--device", "cpu"]

# The bytes of a block at which its f16 scales start. Any bits will do for the rest.
SCALES = {
    "q4_1": [0, 2],
    "q5_0": [0],
    "q5_1": [0, 2],
    "q2_k": [80, 82],
    "q3_k": [108],
    "q4_k": [0, 2],
    "q5_k": [0, 2],
    "q6_k": [208],
    "iq4_nl": [0],
    "iq4_xs": [0],
}
MXFP4_TYPE = 39
MATRICES = ["token_embd", "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down", "output"]
MIXES = {
    "k": ["q5_k", "q4_k", "q2_k", "q6_k", "q3_k", "q4_k", "q4_k", "q5_k", "q2_k"],
    "others": ["iq4_xs", "q4_1", "q5_0", "q5_1", "iq4_nl", "q5_0", "q4_1", "iq4_xs", "mxfp4"],
}


def random_mxfp4(shape, random):
    """Our gguf package is older than this format, so the values follow OCP's Microscaling Formats specification."""
    blocks = random.integers(0, 256, (shape[0], shape[1] // 32, 17), np.uint8)
    blocks[..., 0] = random.integers(120, 123, blocks.shape[:2])
    codes = np.concatenate([blocks[..., 1:] % 16, blocks[..., 1:] // 16], axis=-1).astype(int)
    sign, exponent, mantissa = codes // 8, codes // 2 % 4, codes % 2
    elements = (-1.0) ** sign * np.where(exponent == 0, mantissa / 2, 2.0 ** (exponent - 1) * (1 + mantissa / 2))
    return blocks, (elements * 2.0 ** (blocks[..., :1] - 127.0)).reshape(shape).astype(np.float32)


def random_blocks(like, name, random):
    """Random blocks whose values have the shape and about the size of `like`, and those values."""
    if name == "mxfp4":
        return random_mxfp4(like.shape, random)
    weights, size = gguf.GGML_QUANT_SIZES[ggml_type(name)]
    blocks = random.integers(0, 256, (len(like), like.shape[1] // weights, size), np.uint8)
    shape = (len(SCALES[name]), *blocks.shape[:2], 1)
    scales = random.uniform(0.5, 1.5, shape) * random.choice([-1, 1], shape)

    def decoded(factor):
        for first, scale in zip(SCALES[name], scales, strict=True):
            blocks[..., first : first + 2] = (scale * factor).astype(np.float16).view(np.uint8)
        return gguf.dequantize(blocks.reshape(len(like), -1), ggml_type(name))

    return blocks, decoded(like.std() / decoded(1).std())


def write_mix(path, formats, **splitting):
    """A Llama of one layer. Returns it with the values that the file holds."""
    llama = random_llama(hidden_size=256, intermediate_size=768, num_hidden_layers=1, num_key_value_heads=2)
    settings = llama.settings()
    writer = gguf.GGUFWriter(path, "llama", **splitting)
    add_settings(writer, settings)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1)
    random = np.random.default_rng(0)
    stored = dict(llama.weights)
    for key, values in llama.weights.items():
        tensor = names.get_name(key, try_suffixes=(".weight",))
        part = tensor.split(".")[-2]
        if part not in MATRICES:
            writer.add_tensor(tensor, values)
            continue
        name = formats[MATRICES.index(part)]
        blocks, decoded = random_blocks(values, name, random)
        kind = MXFP4_TYPE if name == "mxfp4" else ggml_type(name)
        writer.add_tensor(tensor, blocks.view(np.int8), raw_shape=values.shape, raw_dtype=kind)
        if part in ("attn_q", "attn_k"):
            decoded = decoded.reshape(-1, settings.head_dim // 2, 2, values.shape[1]).swapaxes(1, 2)
        stored[key] = decoded.reshape(values.shape)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Llama(llama.config, stored)


@pytest.mark.parametrize("mix", MIXES)
def test_each_format_decodes_exactly(treadle, tmp_path, mix):
    path = tmp_path / "mixed.gguf"
    assert run_error(treadle, path, write_mix(path, MIXES[mix]), "--quantization", "f32", "--device", "cpu") < EXACT


@pytest.mark.parametrize("mix", MIXES)
def test_products_read_each_format_as_it_is_stored(treadle, device, tmp_path, mix, request):
    if device != "cpu" and not request.config.getoption("--full"):
        pytest.skip("slow: run with --full")
    path = tmp_path / "mixed.gguf"
    llama = write_mix(path, MIXES[mix])
    for length in [3, 70]:
        assert run_error(treadle, path, llama, "--device", device, length=length) < QUANTIZED, length


def test_a_split_file_is_found_from_any_part_and_needs_them_all(treadle, tmp_path):
    llama = write_mix(tmp_path / "m.gguf", MIXES["k"], split_max_tensors=5, small_first_shard=True)
    parts = sorted(tmp_path.glob("m-*.gguf"))
    assert len(parts) == 4
    for path in [tmp_path, parts[2]]:
        assert run_error(treadle, path, llama, "--quantization", "f32", "--device", "cpu") < EXACT
    parts[1].unlink()
    assert f"{parts[1].name}: this part of the model is missing" in treadle.error("generate", parts[0], *ONE_TOKEN)
    parts[2].rename(parts[1])
    assert "is not part 2 of 4" in treadle.error("generate", parts[0], *ONE_TOKEN)
