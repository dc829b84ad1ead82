"""Real AMD code, run through the real driver on the emulator of tests/emulator."""

import json

import numpy as np
import pytest
from llamas import random_llama, random_prompt, relative_error

TOLERANCE = 2e-2
PROMPT_LENGTH = 70
STEPS = 4
GPUS = ["gfx1100", "gfx1201", "gfx942"]
OTHER_GPUS = ["gfx1030", "gfx1103", "gfx1151", "gfx1200", "gfx90a", "gfx950"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    llama = random_llama(
        hidden_size=256, intermediate_size=384, num_attention_heads=4, num_key_value_heads=2, vocab_size=256
    )
    return folder, llama.write_folder(folder, "f16")


@pytest.mark.parametrize("quantization", ["f16", "q4f16_1"])
@pytest.mark.parametrize("gpu", GPUS + [pytest.param(gpu, marks=pytest.mark.slow) for gpu in OTHER_GPUS])
def test_a_llama_gives_the_reference_logits(treadle, emulating, model, tmp_path, gpu, quantization):
    folder, llama = model
    prompt = random_prompt(llama, PROMPT_LENGTH)
    result = treadle(
        *["generate", folder, "--device", "rocm", "--quantization", quantization],
        *["--prompt-ids", ",".join(map(str, prompt)), "--max-tokens", STEPS, "--ignore-eos"],
        *["--temperature", 0, "--logits", tmp_path / "logits.npy", "--json"],
        env=emulating(gpu),
    )
    tokens = json.loads(result.stdout)["token_ids"]
    expected = llama.rounded(quantization).logits(prompt + tokens[:-1])[PROMPT_LENGTH - 1 :]
    assert len(tokens) == STEPS
    error = relative_error(np.load(tmp_path / "logits.npy"), expected)
    assert error < TOLERANCE


def test_devices_names_the_emulated_gpu(treadle, emulating):
    assert "Emulated gfx1201" in treadle("devices", env=emulating("gfx1201")).stdout


def test_a_package_for_another_gpu_is_refused(treadle, emulating, model, tmp_path):
    treadle("compile", model[0], "--target", "rocm:gfx1100", "-o", tmp_path / "package")
    message = treadle.error(
        "generate", tmp_path / "package", "--prompt-ids", "1", "--device", "rocm", env=emulating("gfx942")
    )
    assert "gfx1100" in message
