"""A new weight format: 64 codes of 5 bits share a bfloat16 scale. The compiler lays it out, and uses integer dots.

python five_bit_format.py [DEVICE]
"""

import sys

import numpy as np
from numpy.typing import NDArray

import treadle
from treadle import lang

# A block is the scale, then the low 4 bits of each code, then the top bits.
FIVE_BITS = lang.Format(
    "five_bits",
    block=64,
    block_bytes=2 + 32 + 8,
    fields=[
        lang.Field("scale", "bfloat16", group=64, bit_offset=lambda i: 0),
        lang.Field("low", "uint4", group=1, bit_offset=lambda i: 16 + 4 * i),
        lang.Field("top", "uint1", group=1, bit_offset=lambda i: 272 + i),
    ],
    decode=lambda scale, low, top: ((low | top << 4) - 16) * scale,
)


def quantize(matrix: NDArray[np.float32]) -> tuple[bytes, NDArray[np.float32]]:
    """The stored blocks, and the numbers that they stand for."""
    blocks = matrix.reshape(-1, 64)
    scale_bits = (np.abs(blocks).max(1, keepdims=True) / 15).view(np.uint32) >> 16
    scales = (scale_bits << 16).view(np.float32)
    codes = (np.rint(blocks / scales) + 16).astype(np.uint8)
    low = codes[:, ::2] & 15 | codes[:, 1::2] << 4
    top = np.packbits(codes >> 4, axis=1, bitorder="little")
    stored = np.hstack([scale_bits.astype("<u2").view(np.uint8), low, top])
    return stored.tobytes(), ((codes.astype(np.float32) - 16) * scales).reshape(matrix.shape)


device = sys.argv[1] if len(sys.argv) > 1 else "auto"
rows, columns = 50, 256
random = np.random.default_rng(0)
stored, decoded = quantize(random.standard_normal((rows, columns), np.float32))

graph = lang.Graph("five_bit_linear")
tokens = graph.size("tokens", 4)
weight = graph.weight("weight", FIVE_BITS, rows, columns, stored)
product = graph.linear("product", graph.input("x", (tokens, columns)), weight)
graph.output("y", (tokens, rows), lambda i, j: product[i, j])
program = lang.Program(graph, device)
assert "tensorize" in program.text("trace")

x = random.standard_normal((3, columns), np.float32)
y = program(treadle.tensor(x, device)).numpy()
expected = x @ decoded.T
# `linear` rounds x to 8 bits.
np.testing.assert_allclose(y, expected, atol=0.01 * np.abs(expected).max())
print(f"{8 * len(stored) / decoded.size} bits a weight match NumPy")
