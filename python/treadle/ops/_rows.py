from typing import Any

from treadle._core import Operator

__all__ = ["layer_norm", "rms_norm"]

_rms_norm = Operator("rms_norm")
_layer_norm = Operator("layer_norm")


def rms_norm(x: Any, weight: Any, eps: float = 1e-6, *, out: Any = None) -> Any:
    """Over the last dimension of x."""
    return _rms_norm((x, weight, out), (eps,))


def layer_norm(x: Any, weight: Any, bias: Any, eps: float = 1e-5, *, out: Any = None) -> Any:
    """Over the last dimension of x."""
    return _layer_norm((x, weight, bias, out), (eps,))
