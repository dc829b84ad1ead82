"""Real AMD code, run through the real driver on the emulator of tests/emulator."""

import json
import re
import struct

import numpy as np
import pytest
from llamas import random_llama, random_prompt, relative_error

TOLERANCE = 2e-2
STEPS = 4
SHORT = 70
# Past the length at which decode splits its attention.
LONG = 530
# The functions of prefill that a prompt of each length passes through.
CHUNKS = {SHORT: [32, 64], 350: [128, 256], 450: [384], LONG: [512]}
GPUS = ["gfx1100", "gfx1201", "gfx942"]
OTHER_GPUS = ["gfx1103", "gfx1151", "gfx1200", "gfx90a", "gfx950"]
CASES = [
    *[(gpu, quantization, SHORT) for gpu in GPUS for quantization in ["f16", "q4f16_1"]],
    *[
        pytest.param(gpu, "q4f16_1", length, marks=pytest.mark.slow)
        for gpu in GPUS
        for length in CHUNKS
        if length != SHORT
    ],
    *[pytest.param(gpu, "q4f16_1", SHORT, marks=pytest.mark.slow) for gpu in OTHER_GPUS],
    pytest.param("gfx1030", "q4f16_1", SHORT, marks=pytest.mark.slow),
]


@pytest.fixture(scope="module")
def emulating(emulating, treadle):
    """With a slow clock, so that the chunks of prefill are those of a real GPU on every run."""
    return lambda gpu: emulating(gpu) | {"LD_PRELOAD": treadle.binary.parents[1] / "tests/lib/libslow_clock.so"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    llama = random_llama(
        hidden_size=256, intermediate_size=384, num_attention_heads=4, num_key_value_heads=2, vocab_size=256
    )
    return folder, llama.write_folder(folder, "f16")


@pytest.mark.parametrize(("gpu", "quantization", "length"), CASES)
def test_a_llama_gives_the_reference_logits(treadle, emulating, model, tmp_path, gpu, quantization, length):
    folder, llama = model
    prompt = random_prompt(llama, length)
    result = treadle(
        *["generate", folder, "--device", "rocm", "--quantization", quantization],
        *["--prompt-ids", ",".join(map(str, prompt)), "--max-tokens", STEPS, "--ignore-eos"],
        *["--temperature", 0, "--logits", tmp_path / "logits.npy", "--json"],
        env=emulating(gpu),
    )
    tokens = json.loads(result.stdout)["token_ids"]
    assert len(tokens) == STEPS
    expected = llama.rounded(quantization).logits(prompt + tokens[:-1])[length - 1 :]
    assert relative_error(np.load(tmp_path / "logits.npy"), expected) < TOLERANCE

    on_matrix_cores = " ".join(re.findall(r"ran (\w+): \d+ instructions, [1-9]\d* matrix products", result.stderr))
    for work in ["q_k_v", "scores", "gate_up", "down", *(f"prefill{chunk}_" for chunk in CHUNKS[length])]:
        assert (work in on_matrix_cores) == (gpu != "gfx1030")


def test_devices_names_the_emulated_gpu(treadle, emulating):
    assert "Emulated gfx1201" in treadle("devices", env=emulating("gfx1201")).stdout


def drop_barriers(library):
    """Turns each s_barrier of gfx11 into an s_nop, and mends the checksum that ends the file's header."""
    content = library.read_bytes()
    body = content[28:].replace(struct.pack("<I", 0xBFBD0000), struct.pack("<I", 0xBF800000))
    checksum = 0xCBF29CE484222325
    for byte in body:
        checksum = (checksum ^ byte) * 0x100000001B3 % 2**64
    library.write_bytes(content[:20] + struct.pack("<Q", checksum) + body)


def test_a_package_fails_on_another_gpu_and_without_its_barriers(treadle, emulating, model, tmp_path):
    package = tmp_path / "package"
    treadle("compile", model[0], "--target", "rocm:gfx1100", "-o", package)
    command = ["generate", package, "--prompt-ids", "1,2,3,4,5,6,7,8", "--max-tokens", 1, "--device", "rocm"]
    treadle(*command, env=emulating("gfx1100"))
    assert "gfx1100" in treadle.error(*command, env=emulating("gfx942"))

    drop_barriers(package / "lib/rocm-gfx1100.tlib")
    result = treadle(*command, env=emulating("gfx1100"), check=False)
    assert result.returncode == 1
    assert re.search(r"emulator: kernel \w+ at 0x\w+, `ds_.*`: LDS race", result.stderr)
    assert "the device was lost" in result.stderr
