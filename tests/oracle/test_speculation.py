"""Guesses are checked as rows of one decode step. That must give what single steps give, with the real kernels."""

import pytest
from llamas import generate, random_llama, random_prompt, relative_error
from test_experts import with_fixed_choice
from test_families import model_of

SLOW = pytest.mark.slow
EXACT = ["--quantization", "f32"]


def right_guesses(result):
    right, _, guessed, *_ = result.stderr.splitlines()[-1].split()
    return int(right), int(guessed)


@pytest.mark.parametrize(
    "family", ["qwen3", pytest.param("gemma2", marks=SLOW), pytest.param("deepseek_v3", marks=SLOW)]
)
def test_guessed_positions_have_the_logits_of_transformers(treadle, device, tmp_path, family, request):
    if device == "vulkan" and not request.config.getoption("--full"):
        pytest.skip("slow: run with --full")
    model = with_fixed_choice(model_of(family)).write_folder(tmp_path / "model")
    package = tmp_path / "package"
    treadle("compile", tmp_path / "model", "-o", package, "--target", device.partition(":")[0], *EXACT)
    prompt = random_prompt(model, 25)  # the guesses cross into a second page
    flags = ["--device", device, "--draft", package, "--draft-tokens", 7, "--temperature", 0]
    tokens, logits = generate(treadle, package, prompt, *flags, steps=20)
    assert relative_error(logits, model.logits(prompt + tokens[:-1])[len(prompt) - 1 :]) < 1e-4
    ids = ",".join(map(str, prompt))
    right, guessed = right_guesses(
        treadle("generate", package, "--prompt-ids", ids, "--max-tokens", 20, "--ignore-eos", *flags)
    )
    assert right == guessed > 14


@pytest.mark.parametrize(
    "sampling", [["--temperature", 0], ["--seed", 3, "--top-p", 0.9, "--repeat-penalty", 1.05, "--stop", "happy"]]
)
def test_the_text_is_the_same_with_any_guesser(treadle, data, sampling):
    model = data / "stories260K"
    command = [
        "generate",
        model,
        "--device",
        "cpu",
        *EXACT,
        "--prompt",
        "Tom and Lily went to the park. Tom and",
        "--max-tokens",
        200,
        *sampling,
    ]
    plain = treadle(*command).stdout
    for guesser in (["--draft-ngrams"], ["--draft", data / "stories260K.gguf"]):
        result = treadle(*command, *guesser)
        assert result.stdout == plain
        assert right_guesses(result)[0] > 0


def test_a_draft_with_another_vocabulary(treadle, data, tmp_path):
    """With no tokenizer nothing tells that it is wrong, and it only guesses badly."""
    random_llama(vocab_size=600).write_folder(tmp_path)
    command = [
        "generate",
        data / "stories260K",
        "--device",
        "cpu",
        *EXACT,
        "--prompt",
        "Once",
        "--max-tokens",
        30,
        "--temperature",
        0,
    ]
    assert treadle(*command, "--draft", tmp_path).stdout == treadle(*command).stdout
    for file in (data / "tokenizers/llama2").iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    random_llama(vocab_size=32000).write_folder(tmp_path)
    assert "same tokenizer" in treadle.error(*command, "--draft", tmp_path)
