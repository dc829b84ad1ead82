"""What `inspect` says of memory, before any weights are at hand."""

import json

import gguf
import pytest
from llamas import random_llama
from mock_hub import REPOSITORY, MockHub
from test_hub import User
from test_mlc import ROPE


@pytest.mark.parametrize(("cache", "head_bytes"), [("f16", 2 * 128), ("fp8", 128 + 4)])
def test_a_configuration_is_enough(treadle, data, cache, head_bytes):
    flags = ["--quantization", "q4_0", "--kv-cache", cache, "--context", 1600]
    memory = treadle.json("inspect", data / "configs/Llama-2-7B", *flags)["memory"]
    assert memory["weight_bytes"] == pytest.approx(6_738_415_616 * 4.5 / 8, rel=1e-3)
    assert memory["cache_bytes_per_token"] == 32 * 2 * 32 * head_bytes
    assert memory["cache_bytes"] == 1600 * memory["cache_bytes_per_token"]
    assert memory["total_bytes"] == memory["weight_bytes"] + memory["cache_bytes"] + memory["working_bytes"]


@pytest.mark.slow
def test_the_estimate_is_near_what_compiling_gives(treadle, data):
    model = [data / "configs/Llama-3.2-1B", "--quantization", "q4_0", "--kv-cache", "int8"]
    estimate = treadle.json("inspect", *model)["memory"]
    (compiled,) = treadle.json("inspect", *model, "--target", "cpu:x86-64-v3")["targets"]
    assert estimate["cache_bytes"] == compiled["cache_bytes"]
    assert estimate["weight_bytes"] == pytest.approx(compiled["weight_bytes"], rel=0.01)
    assert estimate["working_bytes"] == pytest.approx(compiled["working_bytes"], rel=0.25)


def test_it_says_what_stands_in_the_way(treadle, tmp_path):
    config = random_llama().config
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert "1024 tokens of" in treadle("inspect", tmp_path).stdout
    assert "limit of 1024" in treadle.error("inspect", tmp_path, "--context", 1025)
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "mamba"}))
    assert "'mamba' is not supported" in treadle.json("inspect", tmp_path)["cannot_run"]


def test_no_weights_of_a_folder_are_downloaded(treadle, tmp_path):
    folder = tmp_path / "model"
    random_llama().write_folder(folder, "bf16")
    with MockHub({path.name: path.read_bytes() for path in folder.iterdir()}) as hub:
        env = User(treadle, hub, tmp_path, []).env
        assert treadle.json("inspect", REPOSITORY, env=env)["memory"] == treadle.json("inspect", folder)["memory"]
        assert treadle.json("inspect", REPOSITORY, "--target", "cpu:x86-64", env=env)["targets"][0]["kernels"]
        assert hub.downloaded() == ["config.json"]


def test_only_the_header_of_a_gguf_is_downloaded(treadle, tmp_path):
    path = tmp_path / "tiny-F32.gguf"
    random_llama(vocab_size=9000, rope_scaling=ROPE).write_gguf(path)
    assert "rope_freqs.weight" in [tensor.name for tensor in gguf.GGUFReader(path).tensors]
    with MockHub({path.name: path.read_bytes()}) as hub:
        # The hub has no more to give than a tenth of the file.
        hub.faults = [lambda handler, data: handler.send_file(data, most=len(data) // 10)] * 2
        user = User(treadle, hub, tmp_path, [])
        assert treadle.json("inspect", f"{REPOSITORY}:F32", env=user.env) == treadle.json("inspect", path)
        assert user.files() == []
