"""A convolution as a GEMM. Coordinate transforms make the images look like a matrix, which is never stored.

python conv_as_gemm.py [DEVICE]
"""

import sys
from collections.abc import Callable

import numpy as np

import treadle
from treadle import lang
from treadle.lang import Expr

View = Callable[..., Expr]


def pad(images: View, height: int, width: int, by: int) -> View:
    def padded(n: Expr, y: Expr, x: Expr, c: Expr) -> Expr:
        inside = (y >= by) & (y < height + by) & (x >= by) & (x < width + by)
        return lang.where(inside, images(n, y - by, x - by, c), 0)

    return padded


def embed(images: View, stride: int) -> View:
    """From a window's place and a place in the window."""
    return lambda n, y, x, dy, dx, c: images(n, y * stride + dy, x * stride + dx, c)


def unravel(index: Expr, middle: int, inner: int) -> tuple[Expr, Expr, Expr]:
    return index // (middle * inner), index // inner % middle, index % inner


def merge(windows: View, rows: tuple[int, int], columns: tuple[int, int]) -> View:
    return lambda i, k: windows(*unravel(i, *rows), *unravel(k, *columns))


def convolution(side: int, channels: int, filters: int, size: int, stride: int, padding: int) -> lang.Graph:
    """Images are [batch, y, x, channel], and the result is [batch * y * x, filter]."""
    graph = lang.Graph("convolution")
    batch = graph.size("batch", 64)
    images = graph.input("images", (batch, side, side, channels), "float16")
    weight = graph.input("weight", (filters, size, size, channels), "float16")
    windows = (side + 2 * padding - size) // stride + 1

    padded = pad(lambda *at: images[at], side, side, padding)
    matrix = merge(embed(padded, stride), (windows, windows), (size, channels))
    shape = (batch * windows * windows, filters)
    product = graph.sum(
        "product",
        shape,
        size * size * channels,
        lambda i, f, k: matrix(i, k) * weight[(f, *unravel(k, size, channels))],
    )
    graph.output("out", shape, lambda i, f: product[i, f])
    return graph


device = sys.argv[1] if len(sys.argv) > 1 else "auto"
program = lang.Program(convolution(side=9, channels=16, filters=20, size=3, stride=2, padding=1), device)
assert len(program.kernels) == 1

random = np.random.default_rng(0)
images, weight = (random.uniform(-1, 1, shape).astype(np.float16) for shape in [(3, 9, 9, 16), (20, 3, 3, 16)])
out = program(treadle.tensor(images, device), treadle.tensor(weight, device)).numpy().reshape(3, 5, 5, 20)

padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)])
patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2]
np.testing.assert_allclose(out, np.einsum("nyxcij,fijc->nyxf", patches, weight, dtype=np.float64), atol=1e-4)
print("3 images match NumPy")
