"""Applies random steps, legal or not, to small kernels. Each must be refused or leave the result as NumPy's.

python random_steps.py DEVICE FIRST_SEED END_SEED
"""

import contextlib
import random
import sys

import numpy as np

import treadle
from treadle import lang

FACTORS = [1, 2, 2, 3, 4, 4, 8, 16, 1000, 2**31]


def layer(a, b):
    """Rows of a product, less their maximum."""
    graph = lang.Graph("layer")
    m = graph.size("m", 12)
    left, right = graph.input("a", (m, 16)), graph.input("b", (8, 16))
    product = graph.sum("product", (m, 8), 16, lambda i, j, k: left[i, k] * right[j, k])
    graph.output("y", (m, 8), lambda i, j: lang.maximum(product[i, j], 0) + right[j, i])
    return graph, np.maximum(a @ b.T, 0) + b.T[: len(a)]


def softmax(a, b):
    graph = lang.Graph("softmax")
    m = graph.size("m", 12)
    x, bias = graph.input("a", (m, 16)), graph.input("b", (8, 16))
    peak = graph.max("peak", m, 16, lambda i, j: x[i, j])
    total = graph.sum("total", m, 16, lambda i, j: lang.exp(x[i, j] - peak[i]))
    graph.output("y", (m, 16), lambda i, j: lang.exp(x[i, j] - peak[i]) / total[i] + bias[0, j])
    return graph, np.exp(a) / np.exp(a).sum(1, keepdims=True) + b[0]


def take_step(s, rng):
    block, other = rng.choice(s.blocks()), rng.choice(s.blocks())
    loops, far = s.loops(block) or ["none"], rng.choice(s.loops(other) or ["none"])
    at = rng.randrange(len(loops))
    loop, factor, buffer = loops[at], rng.choice(FACTORS), rng.choice([other, "a", "b"])
    digits = [lang.Digit(rng.randrange(2), 1, rng.choice([8, 16]), rng.choice([0, 0, 1])) for _ in range(2)]
    steps = [
        *[lambda: s.split(loop, factor)] * 3,
        *[lambda: s.compute_at(block, far, rng.random() < 0.5)] * 4,
        *[lambda: s.bind(loop, rng.choice([1, 1, 4, 16]))] * 2,
        lambda: s.reorder(*rng.sample(loops[at:], len(loops) - at)),
        lambda: s.fuse(*loops[at : at + 2]),
        lambda: s.merge(loop, far),
        lambda: s.pad(block),
        lambda: s.parallel(loops[0]),
        lambda: s.vectorize(loops[-1]),
        lambda: factor < 5 and s.unroll(s.split(loop, factor)[1]),
        lambda: s.inline_block(block),
        lambda: s.cache_read(buffer, [block]),
        lambda: s.cache_write(block),
        lambda: s.set_scope(block, rng.choice(["shared", "register"])),
        lambda: s.set_layout(block, digits),
        lambda: s.prefetch(buffer, factor),
        lambda: s.pipeline(loop, rng.randrange(3)),
        lambda: s.alternate(block),
        lambda: s.rfactor(loop),
        lambda: s.online(block, factor),
        lambda: s.distribute(loop, digits[:1]),
    ]
    with contextlib.suppress(treadle.Error):
        rng.choice(steps)()


device, first, end = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
right = 0
for seed in range(first, end):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    a, b = (numbers.standard_normal((rows, 16), np.float32) for rows in (rng.randint(1, 12), 8))
    graph, expected = rng.choice([layer, softmax])(a, b)
    program = lang.Program(graph, device)
    print("seed", seed, file=sys.stderr, flush=True)
    for _ in range(rng.choice([10, 30])):
        take_step(program.kernels[0], rng)
    try:
        found = program(treadle.tensor(a, device), treadle.tensor(b, device)).numpy()
    except treadle.Error:
        # The compiler may refuse, but the device may not fail.
        np.testing.assert_raises(treadle.Error, program.text, "assembly")
        continue
    np.testing.assert_allclose(found, expected, atol=1e-4, err_msg=program.kernels[0].trace())
    right += 1
print(right, "right")
