from typing import Any

from treadle._core import Operator
from treadle.ops._gradients import Call, backward_of

__all__ = ["batched_gemm", "gemm", "grouped_gemm", "scaled_gemm", "weight_only_gemm"]

_gemm = Operator("gemm")
_batched_gemm = Operator("batched_gemm")
_grouped_gemm = Operator("grouped_gemm")
_scaled_gemm = Operator("scaled_gemm")
_weight_only_gemm = Operator("weight_only_gemm")
_gemm_backward_weight = Operator("gemm_backward_weight")
_batched_gemm_backward_weight = Operator("batched_gemm_backward_weight")
_grouped_gemm_backward_weight = Operator("grouped_gemm_backward_weight")
_activation_backward = Operator("activation_backward")


def gemm(x: Any, weight: Any, bias: Any = None, activation: str | None = None, *, out: Any = None) -> Any:
    """activation(x @ weight.T + bias), for x [M, K] and weight [N, K]: "relu", "gelu", "gelu_tanh" or "silu"."""
    return _gemm((x, weight, bias, out), (activation,))


def batched_gemm(x: Any, weight: Any, bias: Any = None, activation: str | None = None, *, out: Any = None) -> Any:
    """gemm for each entry of x [B, M, K], weight [B, N, K] and bias [B, N]."""
    return _batched_gemm((x, weight, bias, out), (activation,))


def grouped_gemm(
    x: Any, weight: Any, offsets: Any, bias: Any = None, activation: str | None = None, *, out: Any = None
) -> Any:
    """gemm for each group of rows of x [M, K], with weight [G, N, K] and bias [G, N].

    Group g ends before row offsets[g], where the next one starts. Rows after the last group give zeros.
    """
    return _grouped_gemm((x, weight, offsets, bias, out), (activation,))


def scaled_gemm(
    x: Any,
    weight: Any,
    x_scales: Any,
    weight_scales: Any,
    bias: Any = None,
    activation: str | None = None,
    *,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """gemm of FP8 or int8 codes, each times the scale of its block. The result is float16, or `dtype`.

    x_scales is [M, 1] or [M, blocks of K]. weight_scales is [N, 1], [1, 1] or [blocks of N, blocks of K].
    """
    return _scaled_gemm((x, weight, x_scales, weight_scales, bias, out), (activation, dtype))


def weight_only_gemm(
    x: Any,
    weight: Any,
    scales: Any,
    zeros: Any = None,
    bias: Any = None,
    activation: str | None = None,
    *,
    out: Any = None,
) -> Any:
    """gemm of floats by (weight - zeros) * scales, with scales [N, groups of K] or [blocks of N, blocks of K].

    weight is int8 or FP8 [N, K], or uint8 [N, K / 2] with two 4-bit codes in a byte, the low one first. Only those
    have zeros: uint8 of the scales' shape, or None for 8.
    """
    return _weight_only_gemm((x, weight, scales, zeros, bias, out), (activation,))


def before_activation(operator: Operator, call: Call) -> Any:
    """The gradient of what the activation, which is the last option, was applied to. That is computed again."""
    *options, activation = call.options
    if activation in (None, "none"):
        return call.gradients[0]
    argument = operator.run(tuple(call.tensors), (*options, None))
    return _activation_backward((call.gradients[0], argument, None), (activation,))


@backward_of("gemm", reads_results=False)
def _gemm_backward(call: Call) -> tuple[Any, ...]:
    x, weight, bias, _ = call.tensors
    gradient = before_activation(_gemm, call)
    return (
        gemm(gradient, weight.mT) if call.wanted[0] else None,
        _gemm_backward_weight((gradient, x, None), ()) if call.wanted[1] else None,
        gradient.sum(0, dtype=bias.dtype) if call.wanted[2] else None,
    )


@backward_of("batched_gemm", reads_results=False)
def _batched_gemm_backward(call: Call) -> tuple[Any, ...]:
    x, weight, bias, _ = call.tensors
    gradient = before_activation(_batched_gemm, call)
    return (
        batched_gemm(gradient, weight.mT) if call.wanted[0] else None,
        _batched_gemm_backward_weight((gradient, x, None), ()) if call.wanted[1] else None,
        gradient.sum(1, dtype=bias.dtype) if call.wanted[2] else None,
    )


@backward_of("grouped_gemm", reads_results=False)
def _grouped_gemm_backward(call: Call) -> tuple[Any, ...]:
    x, weight, offsets, _, _ = call.tensors
    gradient = before_activation(_grouped_gemm, call)

    def of_weight(inputs: Any) -> Any:
        return _grouped_gemm_backward_weight((gradient, inputs, offsets, None), ())

    return (
        grouped_gemm(gradient, weight.mT, offsets) if call.wanted[0] else None,
        of_weight(x) if call.wanted[1] else None,
        None,
        of_weight(x.new_ones(len(x), 1))[..., 0] if call.wanted[3] else None,
    )
