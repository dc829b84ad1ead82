#!/usr/bin/env python3
"""Writes a model of a published shape with random quantized weights, which Treadle and llama.cpp both load.

Speed does not depend on what the weights say, so the two can be compared with no download.
"""

import argparse
import dataclasses
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

CONTEXT = 32768  # more than Llama 2 was trained for, so that any shape can be timed at depth
Format = gguf.GGMLQuantizationType
Sizes = dict[str, tuple[int, ...]]  # a matrix is (rows, columns)
# Which of a block's 16-bit words are f16 scales.
SCALE_WORDS = {Format.Q4_0: [0], Format.Q4_K: [0, 1], Format.Q6_K: [104]}
MIXES = {"q4_0": gguf.LlamaFileType.MOSTLY_Q4_0, "q4_k_m": gguf.LlamaFileType.MOSTLY_Q4_K_M}


@dataclasses.dataclass(frozen=True)
class Llama:
    layers: int
    width: int
    ffn_width: int
    heads: int
    kv_heads: int
    vocabulary: int
    rope_theta: float

    architecture = "llama"

    def attention(self) -> Sizes:
        kv = (self.kv_heads * self.width // self.heads, self.width)
        return {"attn_q": (self.width, self.width), "attn_k": kv, "attn_v": kv, "attn_output": (self.width, self.width)}

    def gated(self, width: int, suffix: str = "", stack: tuple[int, ...] = ()) -> Sizes:
        up = (*stack, width, self.width)
        return {f"ffn_gate{suffix}": up, f"ffn_up{suffix}": up, f"ffn_down{suffix}": (*stack, self.width, width)}

    def network(self, layer: int) -> Sizes:
        return self.gated(self.ffn_width)

    def cached_width(self) -> int:
        """The values that a layer keeps for each token."""
        return 2 * self.kv_heads * self.width // self.heads

    def add_own_settings(self, writer: gguf.GGUFWriter) -> None:
        writer.add_rope_dimension_count(self.width // self.heads)


class DeepSeekLite(Llama):
    architecture = "deepseek2"
    latent, plain, turning, value = 512, 128, 64, 128
    experts, chosen, shared, expert_width = 64, 6, 2, 1408

    def attention(self) -> Sizes:
        return {
            "attn_q": (self.heads * (self.plain + self.turning), self.width),
            "attn_kv_a_mqa": (self.latent + self.turning, self.width),
            "attn_kv_a_norm": (self.latent,),
            "attn_k_b": (self.heads, self.latent, self.plain),
            "attn_v_b": (self.heads, self.value, self.latent),
            "attn_output": (self.width, self.heads * self.value),
        }

    def network(self, layer: int) -> Sizes:
        if layer == 0:
            return super().network(layer)
        routed = self.gated(self.expert_width, "_exps", (self.experts,))
        shared = self.gated(self.shared * self.expert_width, "_shexp")
        return {"ffn_gate_inp": (self.experts, self.width), **routed, **shared}

    def cached_width(self) -> int:
        return self.latent + self.turning

    def add_own_settings(self, writer: gguf.GGUFWriter) -> None:
        writer.add_rope_dimension_count(self.turning)
        writer.add_kv_lora_rank(self.latent)
        writer.add_key_length(self.latent + self.turning)
        writer.add_value_length(self.latent)
        writer.add_key_length_mla(self.plain + self.turning)
        writer.add_value_length_mla(self.value)
        writer.add_leading_dense_block_count(1)
        writer.add_expert_count(self.experts)
        writer.add_expert_used_count(self.chosen)
        writer.add_expert_shared_count(self.shared)
        writer.add_expert_feed_forward_length(self.expert_width)
        writer.add_expert_weights_scale(1.0)


SHAPES = {
    "llama-2-7b": Llama(32, 4096, 11008, 32, 32, 32000, 1e4),
    "llama-3.1-8b": Llama(32, 4096, 14336, 32, 8, 128256, 5e5),
    "llama-3.2-1b": Llama(16, 2048, 8192, 32, 8, 128256, 5e5),
    "deepseek-v2-lite": DeepSeekLite(27, 2048, 10944, 16, 1, 102400, 1e4),
}


def tensor_sizes(shape: Llama) -> Sizes:
    """The head is stored apart from the embedding in every shape."""
    sizes: Sizes = {"token_embd": (shape.vocabulary, shape.width)}
    for layer in range(shape.layers):
        parts = {"attn_norm": (shape.width,), **shape.attention(), "ffn_norm": (shape.width,), **shape.network(layer)}
        sizes |= {f"blk.{layer}.{part}": size for part, size in parts.items()}
    return sizes | {"output_norm": (shape.width,), "output": (shape.vocabulary, shape.width)}


def format_of(tensor: str, size: tuple[int, ...], mix: str) -> Format:
    """As in published files, Q4_K_M has Q6_K for the head, and for the values and down products of half the layers."""
    if len(size) == 1 or tensor.endswith("ffn_gate_inp"):
        return Format.F32
    if mix == "q4_0" or size[-1] % gguf.QK_K != 0:
        return Format.Q4_0
    finer = tensor.endswith(("attn_v", "ffn_down")) and int(tensor.split(".")[1]) % 2 == 0
    return Format.Q6_K if finer or tensor == "output" else Format.Q4_K


def random_blocks(random: np.random.Generator, kind: Format, count: int, scale: float) -> NDArray[np.uint8]:
    """All is raw random bits but the size of the scales. Their random sign cancels the codes' mean."""
    words = gguf.GGML_QUANT_SIZES[kind][1] // 2
    blocks = random.bit_generator.random_raw(count * words // 4).view(np.uint16).reshape(count, words)
    scales = (blocks[:, SCALE_WORDS[kind][0]] & 0x8000) | np.float16(scale).view(np.uint16)
    blocks[:, SCALE_WORDS[kind]] = scales[:, None]
    return blocks.view(np.uint8)


def random_tensor(random: np.random.Generator, size: tuple[int, ...], kind: Format) -> NDArray[np.generic]:
    """A product keeps its input's size."""
    if len(size) == 1:
        return np.ones(size, np.float32)
    if kind == Format.F32:
        return random.standard_normal(size, np.float32) / np.float32(size[-1] ** 0.5)
    mean_square = np.mean(gguf.dequantize(random_blocks(random, kind, 256, 1), kind) ** 2)
    count = int(np.prod(size)) // gguf.GGML_QUANT_SIZES[kind][0]
    return random_blocks(random, kind, count, float(size[-1] * mean_square) ** -0.5)


def add_settings(writer: gguf.GGUFWriter, name: str, shape: Llama) -> None:
    writer.add_name(f"random-{name}")
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.ffn_width)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_context_length(CONTEXT)
    writer.add_rope_freq_base(shape.rope_theta)
    writer.add_layer_norm_rms_eps(1e-5)
    shape.add_own_settings(writer)


def add_tokenizer(writer: gguf.GGUFWriter, vocabulary: int) -> None:
    """Spells any text in bytes. The other tokens are only numbers."""
    pieces = {"<unk>": gguf.TokenType.UNKNOWN, "<s>": gguf.TokenType.CONTROL, "</s>": gguf.TokenType.CONTROL}
    pieces |= {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)}
    pieces |= {f"\u2581{token}": gguf.TokenType.NORMAL for token in range(len(pieces), vocabulary)}
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(pieces))
    writer.add_token_types(list(pieces.values()))
    writer.add_token_scores([0.0] * vocabulary)
    writer.add_unk_token_id(0)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)


def write_file(path: Path, name: str, shape: Llama, mix: str) -> None:
    """Holds one tensor in memory at a time."""
    writer = gguf.GGUFWriter(path, shape.architecture)
    writer.add_file_type(MIXES[mix])
    add_settings(writer, name, shape)
    add_tokenizer(writer, shape.vocabulary)
    tensors = {tensor: (size, format_of(tensor, size, mix)) for tensor, size in tensor_sizes(shape).items()}
    for tensor, (size, kind) in tensors.items():
        in_bytes = gguf.quant_shape_to_byte_shape(size, kind)
        writer.add_tensor_info(f"{tensor}.weight", in_bytes, np.dtype(np.uint8), int(np.prod(in_bytes)), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()

    random = np.random.default_rng(1)
    for size, kind in tensors.values():
        writer.write_tensor_data(random_tensor(random, size, kind))
    writer.close()


def write_model(path: Path, name: str, shape: Llama, mix: str) -> None:
    """Leaves the whole file or none."""
    draft = path.with_name(path.name + ".part")
    try:
        write_file(draft, name, shape, mix)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", type=str.lower, choices=SHAPES)
    parser.add_argument("output", type=Path, help="the .gguf file to write")
    parser.add_argument("--layers", type=int, help="this many layers, and not the published number")
    parser.add_argument("--mix", type=str.lower, choices=MIXES, default="q4_0", help="of weight formats")
    arguments = parser.parse_args()

    shape = SHAPES[arguments.shape]
    if arguments.layers is not None:
        if arguments.layers < 1:
            parser.error("--layers must be at least 1")
        shape = dataclasses.replace(shape, layers=arguments.layers)
    try:
        write_model(arguments.output, arguments.shape, shape, arguments.mix)
    except OSError as error:
        parser.exit(1, f"{arguments.output}: cannot be written: {error}\n")


if __name__ == "__main__":
    main()
