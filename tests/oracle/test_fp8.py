"""FP8 checkpoints against transformers, on the weights as PyTorch decodes them."""

import json
import subprocess

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from causal_models import CausalModel
from llamas import Llama, random_llama, run_error
from test_families import model_of

BLOCK = (8, 16)
LARGEST = 448
# An activation in e4m3 has three bits of fraction.
ROUNDED = 0.1


def quantize(matrix, block):
    """The codes, a scale for each block (partial at the edges), and what they decode to."""
    rows, columns = matrix.shape
    padded = torch.nn.functional.pad(matrix.abs(), (0, -columns % block[1], 0, -rows % block[0]))
    scales = padded.unflatten(1, (-1, block[1])).unflatten(0, (-1, block[0])).amax((1, 3)) / LARGEST
    each = scales.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)[:rows, :columns]
    codes = (matrix / each).to(torch.float8_e4m3fn)
    return codes, scales, codes.float() * each


def write_fp8(model, folder, kind, method=None):
    """Returns the model that the checkpoint stands for."""
    model.write_folder(folder)
    file = folder / "model.safetensors"
    decoded = {key: tensor.clone() for key, tensor in safetensors.torch.load_file(file).items()}
    stored = dict(decoded)
    for key, matrix in decoded.items():
        if "proj" not in key or matrix.ndim != 2:
            continue
        block = {"block": BLOCK, "row": (1, matrix.shape[1]), "tensor": matrix.shape}[kind]
        stored[key], scales, decoded[key] = quantize(matrix, block)
        stored[key + ("_scale_inv" if kind == "block" else "_scale")] = scales[0, 0] if kind == "tensor" else scales
        if kind == "tensor":
            stored[key.replace("weight", "input_scale")] = torch.tensor(0.5)
    safetensors.torch.save_file(decoded, file, {"format": "pt"})
    eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
    reference = CausalModel(model.config, transformers.AutoModelForCausalLM.from_pretrained(folder, **eager).float())

    safetensors.torch.save_file({key: tensor.clone() for key, tensor in stored.items()}, file)
    method = method or {"quant_method": "fp8", "weight_block_size": BLOCK if kind == "block" else None}
    (folder / "config.json").write_text(json.dumps(model.config | {"quantization_config": method}))
    return reference


@pytest.mark.parametrize(
    ("family", "kind"),
    [
        ("deepseek_v3", "block"),
        pytest.param("deepseek_v3", "tensor", marks=pytest.mark.slow),
        pytest.param("phi3", "block", marks=pytest.mark.slow),
        pytest.param("qwen3", "row", marks=pytest.mark.slow),
    ],
)
def test_the_decoded_weights_match(treadle, tmp_path, family, kind):
    reference = write_fp8(model_of(family), tmp_path, kind)
    assert run_error(treadle, tmp_path, reference, "--quantization", "f32", "--device", "cpu", length=45) < 1e-4


@pytest.mark.slow
def test_the_stored_weights_match(treadle, device, tmp_path):
    reference = write_fp8(model_of("qwen3"), tmp_path, "block")
    assert run_error(treadle, tmp_path, reference, "--device", device, length=45) < 2e-2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("row", {"quant_method": "fbgemm_fp8"}),
        ("tensor", {"quant_method": "compressed-tensors", "format": "float-quantized"}),
    ],
)
def test_other_methods_store_the_same_tensors(treadle, tmp_path, kind, method):
    reference = write_fp8(model_of("mistral"), tmp_path, kind, method)
    assert run_error(treadle, tmp_path, reference, "--quantization", "f32", "--device", "cpu") < 1e-4


def test_quantizing_gives_the_bytes_of_pytorch(treadle, tmp_path):
    model = random_llama(hidden_size=160, num_hidden_layers=1)
    key = "model.embed_tokens.weight"
    # Every value that e4m3 has, and the ties between them.
    values = torch.arange(127, dtype=torch.uint8).view(torch.float8_e4m3fn).float().numpy()
    model.weights[key][:2, :128] = [[*values, 0], [*-(values[1:] + values[:-1]) / 2, LARGEST, 0]]
    model.write_folder(tmp_path / "model")
    package = tmp_path / "package"
    treadle("compile", tmp_path / "model", "--quantization", "fp8", "--target", "cpu:x86-64", "-o", package)
    (tensor,) = [t for t in json.loads((package / "manifest.json").read_text())["tensors"] if t["name"] == key]
    blocks = np.fromfile(package / "weights.bin", np.uint8, tensor["bytes"], offset=tensor["offset"]).reshape(
        -1, 2, 132
    )
    codes, scales, _ = quantize(torch.tensor(model.weights[key]), (1, 128))
    assert (blocks[..., :4].copy().view(np.float32)[..., 0] == scales.numpy()).all()
    assert (blocks[..., 4:].reshape(-1, 256)[:, :160] == codes.view(torch.uint8).numpy()).all()


def quantized_error(treadle, folder, sizes, *flags, **options):
    model = random_llama(hidden_size=sizes[0], intermediate_size=sizes[1]).write_folder(folder)
    weights = {
        key: quantize(torch.tensor(w), (1, 128))[2].numpy() if w.ndim > 1 else w for key, w in model.weights.items()
    }
    return run_error(treadle, folder, Llama(model.config, weights), "--quantization", "fp8", *flags, **options)


@pytest.mark.slow
def test_quantized_weights_meet_activations_that_are_not_rounded(treadle, tmp_path):
    assert quantized_error(treadle, tmp_path, (160, 300), "--device", "cpu") < 3e-3


@pytest.mark.slow
def test_a_gpu_may_round_activations_too(treadle, device, tmp_path):
    assert quantized_error(treadle, tmp_path, (256, 384), "--device", device) < ROUNDED


@pytest.mark.slow
@pytest.mark.parametrize("gpu", ["gfx942", "gfx1201"])
def test_emulated_amd_code_multiplies_fp8_matrices(treadle, emulating, tmp_path, gpu):
    assert quantized_error(treadle, tmp_path, (256, 384), "--device", "rocm", env=emulating(gpu)) < ROUNDED
    treadle("inspect", tmp_path, "--quantization", "fp8", "--target", f"rocm:{gpu}", "--extract", tmp_path / "code")
    assert "_fp8_fp8" in subprocess.check_output(["llvm-objdump", "-d", *tmp_path.rglob("*.hsaco")], text=True)


def test_an_fp8_checkpoint_stays_as_it_is(treadle, tmp_path):
    write_fp8(model_of("mistral"), tmp_path, "block")
    assert treadle.json("inspect", tmp_path, "--quantization", "fp8") == treadle.json("inspect", tmp_path)


def test_what_cannot_be_read_right_is_refused(treadle, tmp_path):
    model = model_of("mistral")
    write_fp8(model, tmp_path, "block")
    run = ["generate", tmp_path, "--prompt-ids", 1, "--device", "cpu"]
    assert "leave out --quantization" in treadle.error(*run, "--quantization", "q4_0")
    other_blocks = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [16, 16]}}
    (tmp_path / "config.json").write_text(json.dumps(model.config | other_blocks))
    assert "weight_scale_inv has shape" in treadle.error(*run)
    (tmp_path / "config.json").write_text(json.dumps(model.config))
    assert "quantization_config" in treadle.error(*run)
