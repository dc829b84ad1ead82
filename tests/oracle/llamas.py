"""Random Llamas, the files that hold them, and what transformers makes of them.

    llama = random_llama(hidden_size=96, num_key_value_heads=2)
    stored = llama.write_folder(folder, "bf16")             # or write_gguf(path, "q4_0")
    error = run_error(treadle, folder, stored.rounded("q8_0"), "--quantization", "q8_0", "--device", "cpu")

A writer returns the model with the values that its file holds.
"""

import copy
import dataclasses
import json
import tempfile
from pathlib import Path

import gguf
import numpy as np
import safetensors.torch
import torch
import transformers

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
BLOCK = 32
SMALL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 101,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
}


def ggml_type(name):
    return gguf.GGMLQuantizationType[name.upper()]


def padded(matrix):
    return np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % BLOCK)])


def round_to(values, name):
    """The values after a trip through a format. A row that no block divides is padded with zeros."""
    if name in DTYPES:
        return torch.tensor(values).to(DTYPES[name]).float().numpy()
    if name == "q4f16_1":
        blocks = padded(values).reshape(len(values), -1, BLOCK)
        scale = np.abs(blocks).max(-1, keepdims=True) / 7
        scale = scale.astype(np.float16).astype(np.float32)
        codes = np.rint(blocks / np.where(scale == 0, 1, scale) + 7).clip(0, 14)
        decoded = ((codes - 7) * scale).reshape(len(values), -1)
    else:
        decoded = gguf.dequantize(gguf.quantize(padded(values), ggml_type(name)), ggml_type(name))
    return np.ascontiguousarray(decoded[:, : values.shape[1]])


def encode(values, name, random):
    if name != "q6_k":
        return gguf.quantize(values, ggml_type(name))
    # The gguf package only decodes this one, so its blocks are random bits with a scale that keeps the values' size.
    blocks = random.integers(0, 256, (len(values), values.shape[1] // 256, 210), np.uint8)
    scales = random.uniform(0.5, 1.5, (*blocks.shape[:2], 1)) * values.std() / (18.5 * 74)
    blocks[..., 208:] = scales.astype(np.float16).view(np.uint8)
    return blocks.reshape(len(values), -1)


@dataclasses.dataclass(frozen=True)
class Llama:
    config: dict
    weights: dict

    def settings(self):
        return transformers.LlamaConfig(**copy.deepcopy(self.config), attn_implementation="eager")

    def rounded(self, name):
        """As `--quantization name` leaves it: vectors stay as they are."""
        return Llama(self.config, {key: w if w.ndim == 1 else round_to(w, name) for key, w in self.weights.items()})

    def logits(self, ids):
        """After each of the tokens, from one pass of transformers in f32."""
        model = transformers.LlamaForCausalLM(self.settings()).float().eval()
        with torch.no_grad():
            for key, parameter in model.named_parameters():
                parameter.copy_(torch.tensor(self.weights[key]))
            return model(torch.tensor([list(ids)])).logits[0].numpy()

    def write_folder(self, folder, dtype="f32", shards=1):
        folder.mkdir(parents=True, exist_ok=True)
        config = self.config | {"torch_dtype": str(DTYPES[dtype]).removeprefix("torch.")}
        (folder / "config.json").write_text(json.dumps(config, indent=2))
        tensors = {key: torch.tensor(w).to(DTYPES[dtype]) for key, w in self.weights.items()}
        files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
        homes = {key: files[i % shards] if shards > 1 else "model.safetensors" for i, key in enumerate(tensors)}
        for file in set(homes.values()):
            safetensors.torch.save_file({key: t for key, t in tensors.items() if homes[key] == file}, folder / file)
        if shards > 1:
            (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": homes}))
        return Llama(self.config, {key: tensor.float().numpy() for key, tensor in tensors.items()})

    def write_gguf(self, path, name="f32", **others):
        """Matrices are stored as `name`, but for those given by their GGUF name, such as `ffn_down="q6_k"`."""
        settings = self.settings()
        writer = gguf.GGUFWriter(path, "llama")
        add_settings(writer, settings)
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, settings.num_hidden_layers)
        random = np.random.default_rng(0)
        stored = {}
        for key, values in self.weights.items():
            tensor = names.get_name(key, try_suffixes=(".weight", ".bias"))
            part = tensor.split(".")[-2]
            rows = np.arange(len(values))
            if part in ("attn_q", "attn_k"):
                # The two elements that RoPE turns together become neighbours.
                rows = rows.reshape(-1, 2, settings.head_dim // 2).swapaxes(1, 2).ravel()
            kind = others.get(part, name) if values.ndim == 2 else "f32"
            encoded = encode(values[rows], kind, random)
            writer.add_tensor(tensor, encoded, raw_dtype=ggml_type(kind))
            stored[key] = gguf.dequantize(encoded, ggml_type(kind))[np.argsort(rows)]
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return Llama(self.config, stored)


def add_settings(writer, settings):
    writer.add_block_count(settings.num_hidden_layers)
    writer.add_embedding_length(settings.hidden_size)
    writer.add_feed_forward_length(settings.intermediate_size)
    writer.add_head_count(settings.num_attention_heads)
    writer.add_head_count_kv(settings.num_key_value_heads)
    writer.add_key_length(settings.head_dim)
    writer.add_value_length(settings.head_dim)
    writer.add_context_length(settings.max_position_embeddings)
    writer.add_layer_norm_rms_eps(settings.rms_norm_eps)
    rope = settings.rope_parameters
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(rope["factor"])
    elif rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** -(np.arange(0, settings.head_dim, 2) / settings.head_dim)
        scaled = transformers.models.llama.modeling_llama.LlamaRotaryEmbedding(settings).inv_freq.numpy()
        writer.add_tensor("rope_freqs.weight", (plain / scaled).astype(np.float32))


def random_llama(seed=0, **config):
    """Takes the keys of config.json. Products keep their input's size, norms are not 1, and biases are not 0."""
    llama = Llama(SMALL | config, {})
    random = np.random.default_rng(seed)
    with torch.device("meta"):
        parameters = transformers.LlamaForCausalLM(llama.settings()).named_parameters()
    for key, parameter in parameters:
        values = random.standard_normal(tuple(parameter.shape), np.float32)
        if values.ndim == 2:
            llama.weights[key] = values if "embed" in key else values / values.shape[1] ** 0.5
        else:
            llama.weights[key] = values * 0.3 + ("norm" in key)
    if "lm_head.weight" not in llama.weights:
        # Or a token's own logit would dwarf the others, and their errors too.
        llama.weights["model.embed_tokens.weight"] *= 0.2
    return llama


def relative_error(logits, expected):
    """Of the worst row: its largest difference over its largest logit. NaN if any logit is."""
    assert logits.shape == expected.shape
    return float((np.abs(logits - expected).max(-1) / np.abs(expected).max(-1)).max())


def random_prompt(llama, length):
    return np.random.default_rng(length).integers(0, llama.config["vocab_size"], length).tolist()


def generate(treadle, model, prompt, *flags, steps=6, env=None):
    """The sampled tokens and their logits. The first row comes from prefill, and the others from decode."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "logits.npy"
        sampling = ["--max-tokens", steps, "--ignore-eos", "--temperature", 5, "--seed", 1, "--logits", file]
        result = treadle.json("generate", model, "--prompt-ids", ",".join(map(str, prompt)), *sampling, *flags, env=env)
        assert len(result["token_ids"]) == steps
        return result["token_ids"], np.load(file)


def run_error(treadle, model, reference, *flags, length=29, **options):
    """How far the model at this path is from `reference`, over a random prompt and the steps after it."""
    prompt = random_prompt(reference, length)
    tokens, logits = generate(treadle, model, prompt, *flags, **options)
    return relative_error(logits, reference.logits(prompt + tokens[:-1])[length - 1 :])
