from collections.abc import Sequence
from typing import Any

from treadle._core import Operator
from treadle.ops._gradients import Call, backward_of
from treadle.ops._outputs import outputs

__all__ = [
    "attention",
    "attention_backward",
    "attention_varlen",
    "attention_varlen_backward",
    "cache_append",
    "mla_cache_append",
    "mla_decode",
    "mla_prefill",
    "paged_decode",
]

_attention = Operator("attention")
_attention_backward = Operator("attention_backward")
_varlen = Operator("attention_varlen")
_varlen_backward = Operator("attention_varlen_backward")
_paged_decode = Operator("paged_decode")
_cache_append = Operator("cache_append")
_mla_decode = Operator("mla_decode")
_mla_prefill = Operator("mla_prefill")
_mla_cache_append = Operator("mla_cache_append")


def _forward(
    operator: Operator, inputs: tuple[Any, ...], causal: bool, scale: float | None, return_lse: bool, out: Any
) -> Any:
    # The backward pass needs the logsumexp.
    keeps_lse = return_lse or any(getattr(tensor, "requires_grad", False) for tensor in inputs[:3])
    results = operator((*inputs, out, None), (causal, scale, keeps_lse))
    return results if return_lse else results[0]


def _backward(
    operator: Operator, tensors: tuple[Any, ...], options: tuple[Any, ...], out: Sequence[Any] | None
) -> tuple[Any, Any, Any]:
    grad_q, grad_k, grad_v = outputs(operator.name, out, 3)
    grad_q, grad_k, grad_v, _ = operator((*tensors, grad_q, grad_k, grad_v, None), options)
    return grad_q, grad_k, grad_v


def attention(
    q: Any,
    k: Any,
    v: Any,
    causal: bool = False,
    scale: float | None = None,
    *,
    return_lse: bool = False,
    out: Any = None,
) -> Any:
    """softmax(q k * scale) v, for tensors [batch, tokens, heads, dim]; k and v may have fewer heads.

    A causal mask is aligned to the last token. With `return_lse`, it also returns the logsumexp of each row's scores.
    """
    return _forward(_attention, (q, k, v), causal, scale, return_lse, out)


def attention_backward(
    grad_result: Any,
    q: Any,
    k: Any,
    v: Any,
    result: Any,
    lse: Any,
    causal: bool = False,
    scale: float | None = None,
    *,
    out: Sequence[Any] | None = None,
) -> tuple[Any, Any, Any]:
    """The gradients of q, k and v, given what `attention` returned with `return_lse`."""
    return _backward(_attention_backward, (q, k, v, result, lse, grad_result, None), (causal, scale), out)


def attention_varlen(
    q: Any,
    k: Any,
    v: Any,
    cu_seqlens_q: Any,
    cu_seqlens_k: Any,
    causal: bool = False,
    scale: float | None = None,
    *,
    return_lse: bool = False,
    out: Any = None,
) -> Any:
    """As `attention`, for [tokens, heads, dim]. Sequence i has the tokens from cu_seqlens[i] to cu_seqlens[i + 1]."""
    return _forward(_varlen, (q, k, v, cu_seqlens_q, cu_seqlens_k), causal, scale, return_lse, out)


def attention_varlen_backward(
    grad_result: Any,
    q: Any,
    k: Any,
    v: Any,
    result: Any,
    lse: Any,
    cu_seqlens_q: Any,
    cu_seqlens_k: Any,
    causal: bool = False,
    scale: float | None = None,
    *,
    out: Sequence[Any] | None = None,
) -> tuple[Any, Any, Any]:
    """The gradients of q, k and v, given what `attention_varlen` returned with `return_lse`."""
    tensors = (q, k, v, cu_seqlens_q, cu_seqlens_k, result, lse, grad_result, None)
    return _backward(_varlen_backward, tensors, (causal, scale), out)


@backward_of("attention")
@backward_of("attention_varlen")
def _gradients(call: Call) -> tuple[Any, Any, Any]:
    inputs = call.tensors[:-2]
    operator = _attention_backward if len(inputs) == 3 else _varlen_backward
    return _backward(operator, (*inputs, *call.results, *call.gradients), tuple(call.options[:2]), None)


def paged_decode(
    q: Any,
    k_cache: Any,
    v_cache: Any,
    page_table: Any,
    lengths: Any,
    scale: float | None = None,
    k_scales: Any = None,
    v_scales: Any = None,
    *,
    out: Any = None,
) -> Any:
    """Attention of one token a sequence, q [batch, heads, dim], over caches [pages, page tokens, heads, dim].

    Sequence i has lengths[i] tokens, in the pages of page_table[i]. An FP8 or int8 cache needs its scales.
    """
    return _paged_decode((q, k_cache, v_cache, page_table, lengths, k_scales, v_scales, out), (scale,))


def cache_append(
    k: Any,
    v: Any,
    k_cache: Any,
    v_cache: Any,
    slots: Any,
    cos: Any = None,
    sin: Any = None,
    positions: Any = None,
    interleaved: bool = False,
    k_scales: Any = None,
    v_scales: Any = None,
) -> None:
    """Writes k and v [tokens, heads, dim] at slots, each page * page tokens + token; a negative slot is skipped.

    With cos, sin and positions, k is first rotated as by `rope`. For an FP8 or int8 cache, it writes the scales too.
    """
    _cache_append((k, v, k_cache, v_cache, slots, cos, sin, positions, k_scales, v_scales), (interleaved,))


def mla_decode(
    q: Any,
    cache: Any,
    page_table: Any,
    lengths: Any,
    scale: float,
    latent_dim: int = 512,
    scales: Any = None,
    *,
    out: Any = None,
) -> Any:
    """As `paged_decode`, for absorbed queries and a cache [pages, page tokens, dim] that all heads share.

    The values are the first `latent_dim` elements of the keys.
    """
    return _mla_decode((q, cache, page_table, lengths, scales, out), (scale, latent_dim))


def mla_prefill(
    q: Any,
    cache: Any,
    page_table: Any,
    lengths: Any,
    cu_seqlens: Any,
    scale: float,
    latent_dim: int = 512,
    scales: Any = None,
    *,
    out: Any = None,
) -> Any:
    """As `mla_decode`, and causal, for packed q [tokens, heads, dim]: the last tokens of their sequences' lengths."""
    return _mla_prefill((q, cache, page_table, lengths, cu_seqlens, scales, out), (scale, latent_dim))


def mla_cache_append(
    latent: Any,
    k_rope: Any,
    cache: Any,
    slots: Any,
    cos: Any = None,
    sin: Any = None,
    positions: Any = None,
    interleaved: bool = False,
    scales: Any = None,
) -> None:
    """As `cache_append`: it joins each token's latent and k_rope, both [tokens, dim], and rotates only the second."""
    _mla_cache_append((latent, k_rope, cache, slots, cos, sin, positions, scales), (interleaved,))
