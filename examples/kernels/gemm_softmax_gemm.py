"""softmax(a @ b0.T) @ b1 for a batch, in one kernel that never stores the first product.

python gemm_softmax_gemm.py [DEVICE]
"""

import sys

import numpy as np

import treadle
from treadle import lang


def chain(batch: int, n: int, k: int, width: int) -> lang.Graph:
    graph = lang.Graph("chain")
    m = graph.size("m", 4096)
    a = graph.input("a", (batch, m, k), "float16")
    b0 = graph.input("b0", (batch, n, k), "float16")
    b1 = graph.input("b1", (batch, n, width), "float16")
    first = graph.sum("first", (batch, m, n), k, lambda g, i, j, r: a[g, i, r] * b0[g, j, r])
    peak = graph.max("peak", (batch, m), n, lambda g, i, j: first[g, i, j])

    def weight(g: lang.Expr, i: lang.Expr, j: lang.Expr) -> lang.Expr:
        return lang.exp(first[g, i, j] - peak[g, i])

    # Dividing last lets both sums run along with the maximum.
    total = graph.sum("total", (batch, m), n, weight)
    second = graph.sum("second", (batch, m, width), n, lambda g, i, c, j: weight(g, i, j) * b1[g, j, c])
    graph.output("out", (batch, m, width), lambda g, i, c: second[g, i, c] / total[g, i], "float16")
    return graph


device = sys.argv[1] if len(sys.argv) > 1 else "auto"
batch, m, n, k, width = 2, 19, 150, 32, 64
program = lang.Program(chain(batch, n, k, width), device)
assert len(program.kernels) == 1 and "online" in program.text("trace")

random = np.random.default_rng(0)
a, b0, b1 = (random.uniform(-1, 1, (batch, *shape)).astype(np.float16) for shape in [(m, k), (n, k), (n, width)])
out = program(*(treadle.tensor(x, device) for x in (a, b0, b1))).numpy()

weights = np.exp(a.astype(np.float64) @ b0.swapaxes(1, 2))
np.testing.assert_allclose(out, weights / weights.sum(-1, keepdims=True) @ b1, atol=2e-3)
print(f"{batch} x {m} x {n} x {width} matches NumPy")
