from collections.abc import Sequence
from typing import Any

from treadle._core import Operator
from treadle.ops._outputs import outputs

__all__ = ["fused_moe", "moe_route", "moe_sort", "weight_only_moe"]

_route = Operator("moe_route")
_sort = Operator("moe_sort")
_fused_moe = Operator("fused_moe")
_weight_only_moe = Operator("weight_only_moe")


def moe_route(
    logits: Any,
    topk: int,
    scoring: str = "softmax",
    normalize: bool = False,
    *,
    bias: Any = None,
    groups: int = 1,
    topk_groups: int | None = None,
    scale: float = 1.0,
    out: Sequence[Any] | None = None,
) -> Any:
    """topk_weights and topk_ids [..., topk], the best first, for logits [..., experts]: "softmax" or "sigmoid".

    Only the best `topk_groups` of `groups` are open to a token. `bias` counts for choosing, and not for weighing.
    """
    options = (topk, scoring, normalize, groups, topk_groups, scale)
    return _route((logits, bias, *outputs("moe_route", out, 2)), options)


def moe_sort(topk_ids: Any, experts: int, *, out: Sequence[Any] | None = None) -> Any:
    """The order that sorts the flattened topk_ids, and the offsets in it at which each expert's entries end."""
    return _sort((topk_ids, *outputs("moe_sort", out, 2)), (experts,))


def fused_moe(x: Any, gate_up: Any, down: Any, topk_weights: Any, topk_ids: Any, *, out: Any = None) -> Any:
    """The weighted sum of the chosen SwiGLU experts, for gate_up [E, 2F, H], gate rows first, and down [E, H, F]."""
    return _fused_moe((x, gate_up, down, topk_weights, topk_ids, out), ())


def weight_only_moe(
    x: Any,
    gate_up: Any,
    down: Any,
    topk_weights: Any,
    topk_ids: Any,
    gate_up_scales: Any,
    down_scales: Any,
    gate_up_zeros: Any = None,
    down_zeros: Any = None,
    *,
    out: Any = None,
) -> Any:
    """fused_moe with FP8, int8 or 4-bit weights. Each expert has codes, scales and zeros as weight_only_gemm takes."""
    parts = (gate_up_scales, down_scales, gate_up_zeros, down_zeros)
    return _weight_only_moe((x, gate_up, down, topk_weights, topk_ids, *parts, out), ())
