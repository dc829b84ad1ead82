"""Causal flash attention: the plain formula, which the schedule turns into one running pass.

python flash_attention.py [DEVICE]
"""

import math
import sys

import numpy as np

import treadle
from treadle import lang


def attention(heads: int, dim: int) -> lang.Graph:
    graph = lang.Graph("attention")
    tokens = graph.size("tokens", 8192)
    q, k, v = (graph.input(name, (tokens, heads, dim), "float16") for name in "qkv")
    rows = (tokens, heads)
    scores = graph.sum("scores", (*rows, tokens), dim, lambda i, h, j, d: q[i, h, d] * k[j, h, d])

    def masked(i: lang.Expr, h: lang.Expr, j: lang.Expr) -> lang.Expr:
        return lang.where(j <= i, scores[i, h, j] * dim**-0.5, -math.inf)

    peak = graph.max("peak", rows, tokens, masked)

    def weight(i: lang.Expr, h: lang.Expr, j: lang.Expr) -> lang.Expr:
        return lang.exp(masked(i, h, j) - peak[i, h])

    total = graph.sum("total", rows, tokens, weight)
    mixed = graph.sum("mixed", (*rows, dim), tokens, lambda i, h, d, j: weight(i, h, j) * v[j, h, d])
    graph.output("out", (*rows, dim), lambda i, h, d: mixed[i, h, d] / total[i, h], "float16")
    return graph


device = sys.argv[1] if len(sys.argv) > 1 else "auto"
program = lang.Program(attention(heads=2, dim=64), device)
# The scores are never stored, and the steps that the mask rules out are skipped.
assert len(program.kernels) == 1 and "online" in program.text("trace")

for tokens in (1, 77):
    q, k, v = np.random.default_rng(0).standard_normal((3, tokens, 2, 64)).astype(np.float16)
    out = program(*(treadle.tensor(x, device) for x in (q, k, v))).numpy()

    scores = np.einsum("ihd,jhd->hij", q, k, dtype=np.float64) / 8
    weights = np.exp(scores) * np.tri(tokens)
    expected = np.einsum("hij,jhd->ihd", weights / weights.sum(-1, keepdims=True), v)
    np.testing.assert_allclose(out, expected, atol=4e-3)
    print(f"{tokens} tokens match NumPy")
