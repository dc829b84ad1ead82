from collections.abc import Sequence
from typing import Any

from treadle._core import Operator
from treadle.ops._gradients import Call, backward_of
from treadle.ops._outputs import outputs

__all__ = ["add_layer_norm", "add_rms_norm", "layer_norm", "quantized_layer_norm", "quantized_rms_norm", "rms_norm"]

_rms_norm = Operator("rms_norm")
_layer_norm = Operator("layer_norm")
_add_rms_norm = Operator("add_rms_norm")
_add_layer_norm = Operator("add_layer_norm")
_quantized_rms_norm = Operator("quantized_rms_norm")
_quantized_layer_norm = Operator("quantized_layer_norm")
_input_gradient = Operator("norm_input_gradient")
_weight_gradient = Operator("norm_weight_gradient")
_bias_gradient = Operator("norm_bias_gradient")


def rms_norm(x: Any, weight: Any, eps: float = 1e-6, *, out: Any = None) -> Any:
    """Over the last dimension of x."""
    return _rms_norm((x, weight, out), (eps,))


def layer_norm(x: Any, weight: Any, bias: Any, eps: float = 1e-5, *, out: Any = None) -> Any:
    """Over the last dimension of x."""
    return _layer_norm((x, weight, bias, out), (eps,))


def add_rms_norm(x: Any, residual: Any, weight: Any, eps: float = 1e-6, *, out: Sequence[Any] | None = None) -> Any:
    """The norm of x + residual, and that sum."""
    return _add_rms_norm((x, residual, weight, *outputs("add_rms_norm", out, 2)), (eps,))


def add_layer_norm(
    x: Any, residual: Any, weight: Any, bias: Any, eps: float = 1e-5, *, out: Sequence[Any] | None = None
) -> Any:
    """The norm of x + residual, and that sum."""
    return _add_layer_norm((x, residual, weight, bias, *outputs("add_layer_norm", out, 2)), (eps,))


def _quantized(
    operator: Operator, inputs: tuple[Any, ...], options: tuple[object, ...], out: Sequence[Any] | None
) -> Any:
    if inputs[1] is not None:
        return operator((*inputs, *outputs(operator.name, out, 3)), options)
    return operator((*inputs, *outputs(operator.name, out, 2), None), options)[:2]


def quantized_rms_norm(
    x: Any,
    weight: Any,
    eps: float = 1e-6,
    dtype: Any = "int8",
    residual: Any = None,
    *,
    out: Sequence[Any] | None = None,
) -> Any:
    """The norm as "int8" or "float8_e4m3fn", its scales [..., 1], and x + residual if there is a residual."""
    return _quantized(_quantized_rms_norm, (x, residual, weight), (eps, dtype), out)


def quantized_layer_norm(
    x: Any,
    weight: Any,
    bias: Any,
    eps: float = 1e-5,
    dtype: Any = "int8",
    residual: Any = None,
    *,
    out: Sequence[Any] | None = None,
) -> Any:
    """As quantized_rms_norm."""
    return _quantized(_quantized_layer_norm, (x, residual, weight, bias), (eps, dtype), out)


def _gradients(call: Call, x: Any, first_weight: int, norm: str) -> list[Any]:
    """Of the norm's input and its weights. Autograd narrows them to their tensors' types."""
    gradient, wanted = call.gradients[0], call.wanted[first_weight:]
    of_x, mean, inverse = _input_gradient.run(
        (x, call.tensors[first_weight], gradient, None, None, None), (*call.options, norm)
    )
    of_weight = _weight_gradient.run((x, gradient, mean, inverse, None), ()) if wanted[0] else None
    return [of_x, of_weight, _bias_gradient.run((gradient, None), ()) if norm == "layer" and wanted[1] else None]


def _register(norm: str) -> None:
    @backward_of(f"{norm}_norm", reads_results=False)
    def alone(call: Call) -> Sequence[Any]:
        return _gradients(call, call.tensors[0], 1, norm)

    @backward_of(f"add_{norm}_norm")
    def with_residual(call: Call) -> Sequence[Any]:
        of_sum, *rest = _gradients(call, call.results[1], 2, norm)
        of_sum += call.gradients[1]
        return of_sum, of_sum, *rest


_register("rms")
_register("layer")
