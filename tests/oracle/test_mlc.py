"""MLC's q4f16_1 folders against transformers, on the weights as numpy decodes them."""

import json

import numpy as np
import pytest
from llamas import BLOCK, Llama, random_llama, run_error
from mock_hub import REPOSITORY, MockHub
from packed_models import pack
from test_hub import User

ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}
FUSED = {"qkv_proj": ["q_proj", "k_proj", "v_proj"], "gate_up_proj": ["gate_proj", "up_proj"]}
SHARDS = 3


def stored_tensors(llama):
    tensors = dict(llama.weights)
    for fused, parts in FUSED.items():
        for key in [key for key in tensors if f".{parts[0]}." in key]:
            matrices = [tensors.pop(key.replace(parts[0], part)) for part in parts]
            tensors[key.replace(parts[0], fused)] = np.concatenate(matrices)
    for key, values in tensors.items():
        if values.ndim == 1:
            yield key, values.astype(np.float16)
            continue
        blocks = values.reshape(len(values), -1, BLOCK)
        scales = (np.abs(blocks).max(-1) / 7).astype(np.float16)
        codes = np.rint(blocks / scales[..., None] + 7).clip(0, 14).astype(np.int64).reshape(values.shape)
        yield key.replace("weight", "q_weight"), pack(codes, 4).view(np.uint32)
        yield key.replace("weight", "q_scale"), scales


def write_mlc(folder, index="ndarray-cache.json", **changes):
    """Returns the model that the folder stands for."""
    llama = random_llama(num_key_value_heads=2, rope_theta=500.0, rope_scaling=ROPE, **changes)
    model = {key: value for key, value in llama.config.items() if key not in ("rope_theta", "max_position_embeddings")}
    model |= {"position_embedding_base": 500, "context_window_size": 99, "head_dim": 0}
    chat = {"model_type": "llama", "quantization": "q4f16_1", "model_config": model, "temperature": 0.25}
    chat |= {"eos_token_id": 2, "conv_template": {"stop_token_ids": [7, 9]}}
    folder.mkdir(exist_ok=True)
    (folder / "mlc-chat-config.json").write_text(json.dumps(chat))
    shards = [
        {"dataPath": f"params_shard_{i}.bin", "format": "raw-shard", "nbytes": 0, "records": []} for i in range(SHARDS)
    ]
    for i, (name, values) in enumerate(stored_tensors(llama)):
        shard = shards[i % SHARDS]
        kind = {"name": name, "shape": values.shape, "dtype": str(values.dtype), "format": "f32-to-bf16"}
        shard["records"].append(kind | {"nbytes": values.nbytes, "byteOffset": shard["nbytes"]})
        shard["nbytes"] += values.nbytes
        with (folder / shard["dataPath"]).open("ab") as file:
            file.write(values.tobytes())
    (folder / index).write_text(json.dumps({"metadata": {}, "records": shards}))
    weights = llama.rounded("q4f16_1").weights
    return Llama(llama.config, {key: w if w.ndim > 1 else w.astype(np.float16) for key, w in weights.items()})


def test_a_folder_matches_transformers(treadle, tmp_path):
    reference = write_mlc(tmp_path / "model")
    package = tmp_path / "package"
    treadle("compile", tmp_path / "model", "--quantization", "f32", "--target", "cpu:x86-64", "-o", package)
    assert run_error(treadle, package, reference, "--device", "cpu") < 1e-4
    settings = json.loads((package / "manifest.json").read_text())["model"]
    assert (sorted(settings["stop_tokens"]), settings["temperature"], settings["max_context"]) == ([2, 7, 9], 0.25, 99)


@pytest.mark.slow
def test_a_tied_model_runs_from_the_hub(treadle, device, tmp_path):
    reference = write_mlc(tmp_path / "model", "tensor-cache.json", tie_word_embeddings=True)
    files = {path.name: path.read_bytes() for path in (tmp_path / "model").iterdir()}
    with MockHub(files | {"model-cuda.so": b"code"}) as hub:
        env = User(treadle, hub, tmp_path, []).env
        assert run_error(treadle, REPOSITORY, reference, "--device", device, env=env) < 4e-2
        assert hub.downloaded() == sorted(files)


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("mlc-chat-config.json", "q4f16_1", "q3f16_1", "q3f16_1"),
        ("mlc-chat-config.json", "llama", "qwen2", "qwen2"),
        ("mlc-chat-config.json", "model_config", "other", "old prebuilt"),
        ("mlc-chat-config.json", '"num_key_value_heads": 2', '"num_key_value_heads": 4', "needs 192 rows"),
        ("ndarray-cache.json", "params_shard_1", "../params_shard_1", "within the model's folder"),
        ("ndarray-cache.json", "params_shard_1", "params_shard_9", "missing"),
        ("ndarray-cache.json", '"byteOffset": 0', '"byteOffset": 99999999', "cut short"),
        ("ndarray-cache.json", "float16", "uint32", "its shape takes"),
    ],
)
def test_other_folders_are_refused_by_name(treadle, tmp_path, file, old, new, named):
    write_mlc(tmp_path)
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    assert named in treadle.error("generate", tmp_path, "--prompt-ids", 1, "--device", "cpu")
