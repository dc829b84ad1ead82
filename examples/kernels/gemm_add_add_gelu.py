"""gelu(a @ b.T + bias + residual), in one kernel: what reads a product in place becomes its epilogue.

python gemm_add_add_gelu.py [DEVICE]
"""

import math
import sys

import numpy as np

import treadle
from treadle import lang


def gelu(x: lang.Expr) -> lang.Expr:
    return 0.5 * x * (1 + lang.erf(x * 0.5**0.5))


def layer(n: int, k: int) -> lang.Graph:
    graph = lang.Graph("layer")
    m = graph.size("m", 4096)
    a = graph.input("a", (m, k), "float16")
    b = graph.input("b", (n, k), "float16")
    bias = graph.input("bias", n, "float16")
    residual = graph.input("residual", (m, n), "float16")
    product = graph.sum("product", (m, n), k, lambda i, j, r: a[i, r] * b[j, r])
    graph.output("out", (m, n), lambda i, j: gelu(product[i, j] + bias[j] + residual[i, j]), "float16")
    return graph


device = sys.argv[1] if len(sys.argv) > 1 else "auto"
m, n, k = 37, 100, 128
program = lang.Program(layer(n, k), device)
assert len(program.kernels) == 1

random = np.random.default_rng(0)
a, b, bias, residual = (random.uniform(-0.5, 0.5, shape).astype(np.float16) for shape in [(m, k), (n, k), (n,), (m, n)])
out = program(*(treadle.tensor(x, device) for x in (a, b, bias, residual))).numpy()

x = a.astype(np.float64) @ b.T + bias + residual
np.testing.assert_allclose(out, 0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))), atol=3e-3)
print(f"{m} x {n} x {k} matches NumPy")
