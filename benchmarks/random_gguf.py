#!/usr/bin/env python3
"""Writes a Llama of a published shape with random Q4_0 weights, which Treadle and llama.cpp both load.

Speed does not depend on what the weights say, so the two can be compared with no download.
"""

import argparse
import dataclasses
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

CONTEXT = 32768  # more than Llama 2 was trained for, so that any shape can be timed at depth
Q4_0 = gguf.GGMLQuantizationType.Q4_0
BLOCK_WEIGHTS, BLOCK_BYTES = gguf.GGML_QUANT_SIZES[Q4_0]


@dataclasses.dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    ffn_width: int
    heads: int
    kv_heads: int
    vocabulary: int
    rope_theta: float

    @property
    def head_width(self) -> int:
        return self.width // self.heads


SHAPES = {
    "llama-2-7b": Shape(32, 4096, 11008, 32, 32, 32000, 1e4),
    "llama-3.1-8b": Shape(32, 4096, 14336, 32, 8, 128256, 5e5),
    "llama-3.2-1b": Shape(16, 2048, 8192, 32, 8, 128256, 5e5),
}


def tensor_sizes(shape: Shape) -> dict[str, tuple[int, ...]]:
    """Matrices are (rows, columns). The head is stored apart from the embedding in every shape."""
    width, kv_width = shape.width, shape.kv_heads * shape.head_width
    layer = {
        "attn_norm": (width,),
        "attn_q": (width, width),
        "attn_k": (kv_width, width),
        "attn_v": (kv_width, width),
        "attn_output": (width, width),
        "ffn_norm": (width,),
        "ffn_gate": (shape.ffn_width, width),
        "ffn_up": (shape.ffn_width, width),
        "ffn_down": (width, shape.ffn_width),
    }
    return {
        "token_embd.weight": (shape.vocabulary, width),
        **{f"blk.{i}.{part}.weight": size for i in range(shape.layers) for part, size in layer.items()},
        "output_norm.weight": (width,),
        "output.weight": (shape.vocabulary, width),
    }


def random_matrix(bits: np.random.PCG64, rows: int, columns: int) -> NDArray[np.uint8]:
    """A block is an f16 scale and 32 codes of four bits. All of it is raw random bits but the scale's size."""
    words = rows * columns // BLOCK_WEIGHTS * BLOCK_BYTES // 8
    blocks = bits.random_raw(words).view(np.uint16).reshape(-1, BLOCK_BYTES // 2)
    # A product then keeps its input's size. The random sign cancels the codes' mean of -0.5.
    scale = np.float16(1 / np.sqrt(columns * np.mean(np.arange(-8, 8) ** 2)))
    blocks[:, 0] = (blocks[:, 0] & 0x8000) | scale.view(np.uint16)
    return blocks.view(np.uint8).reshape(rows, -1)


def add_settings(writer: gguf.GGUFWriter, name: str, shape: Shape) -> None:
    writer.add_name(f"random-{name}")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.ffn_width)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_context_length(CONTEXT)
    writer.add_rope_dimension_count(shape.head_width)
    writer.add_rope_freq_base(shape.rope_theta)
    writer.add_layer_norm_rms_eps(1e-5)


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


def write_model(path: Path, name: str, shape: Shape) -> None:
    """Holds one tensor in memory at a time."""
    writer = gguf.GGUFWriter(path, "llama")
    add_settings(writer, name, shape)
    add_tokenizer(writer, shape.vocabulary)
    sizes = tensor_sizes(shape)
    for tensor, size in sizes.items():
        if len(size) == 1:
            writer.add_tensor_info(tensor, size, np.dtype(np.float32), 4 * size[0])
        else:
            rows, row_bytes = gguf.quant_shape_to_byte_shape(size, Q4_0)
            writer.add_tensor_info(tensor, (rows, row_bytes), np.dtype(np.uint8), rows * row_bytes, Q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()

    bits = np.random.PCG64(1)
    for size in sizes.values():
        writer.write_tensor_data(np.ones(size, np.float32) if len(size) == 1 else random_matrix(bits, *size))
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", type=str.lower, choices=SHAPES)
    parser.add_argument("output", type=Path, help="the .gguf file to write")
    parser.add_argument("--layers", type=int, help="this many layers, and not the published number")
    arguments = parser.parse_args()

    shape = SHAPES[arguments.shape]
    if arguments.layers is not None:
        if arguments.layers < 1:
            parser.error("--layers must be at least 1")
        shape = dataclasses.replace(shape, layers=arguments.layers)
    draft = arguments.output.with_name(arguments.output.name + ".part")
    try:
        write_model(draft, arguments.shape, shape)
        draft.replace(arguments.output)
    except OSError as error:
        parser.exit(1, f"{arguments.output}: cannot be written: {error}\n")
    finally:
        draft.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
