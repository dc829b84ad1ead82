from typing import Any

from treadle._core import Operator

__all__ = ["gemm"]

_gemm = Operator("gemm")


def gemm(x: Any, weight: Any, bias: Any = None, activation: str | None = None, *, out: Any = None) -> Any:
    """activation(x @ weight.T + bias), for x [M, K] and weight [N, K]: "relu", "gelu", "gelu_tanh" or "silu"."""
    return _gemm((x, weight, bias, out), (activation,))
