from collections.abc import Sequence
from typing import Any

from treadle._core import Operator
from treadle._errors import ArgumentError
from treadle.ops._gemm import before_activation
from treadle.ops._gradients import Call, backward_of

__all__ = ["conv2d", "conv2d_backward_input", "conv2d_backward_weight"]

_conv2d = Operator("conv2d")
_backward_input = Operator("conv2d_backward_input")
_backward_weight = Operator("conv2d_backward_weight")

Pair = int | Sequence[int]


def _both(operator: Operator, **pairs: Pair) -> list[object]:
    """Each option's number for the height, and for the width."""
    numbers: list[object] = []
    for name, value in pairs.items():
        both = value if isinstance(value, Sequence) else (value, value)
        if len(both) != 2 or isinstance(both, str):
            raise ArgumentError(f"{operator.name}: {name} is {value!r}, and must be a whole number or two of them")
        numbers += both
    return numbers


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Pair = 1,
    padding: Pair = 0,
    activation: str | None = None,
    *,
    out: Any = None,
) -> Any:
    """As PyTorch's, for x [N, C, H, W] and weight [O, C, R, S], and then an activation as gemm's."""
    return _conv2d((x, weight, bias, out), (*_both(_conv2d, stride=stride, padding=padding), activation))


def conv2d_backward_input(
    gradient: Any, weight: Any, size: Pair, stride: Pair = 1, padding: Pair = 0, *, out: Any = None
) -> Any:
    """The gradient of conv2d's x, whose height and width are `size`, given that of its sums."""
    options = _both(_backward_input, stride=stride, padding=padding, size=size)
    return _backward_input((gradient, weight, out), tuple(options))


def conv2d_backward_weight(
    gradient: Any, x: Any, size: Pair, stride: Pair = 1, padding: Pair = 0, *, out: Any = None
) -> Any:
    """The gradient of conv2d's weight, whose height and width are `size`, given that of its sums."""
    options = _both(_backward_weight, stride=stride, padding=padding, size=size)
    return _backward_weight((gradient, x, out), tuple(options))


@backward_of("conv2d", reads_results=False)
def _conv2d_backward(call: Call) -> tuple[Any, ...]:
    x, weight, bias, _ = call.tensors
    stride, padding = call.options[:2], call.options[2:4]
    gradient = before_activation(_conv2d, call)
    return (
        conv2d_backward_input(gradient, weight, x.shape[2:], stride, padding) if call.wanted[0] else None,
        conv2d_backward_weight(gradient, x, weight.shape[2:], stride, padding) if call.wanted[1] else None,
        gradient.sum((0, 2, 3), dtype=bias.dtype) if call.wanted[2] else None,
    )
