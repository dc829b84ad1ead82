"""What the attention operators refuse, and their autograd. op_cases/attention.py has their results."""

import pytest
import torch
from op_cases.attention import attended, attended_packed
from test_python import built, package  # noqa: F401

Q, K = torch.ones(1, 3, 4, 8), torch.ones(1, 5, 2, 8)
TABLE, LENGTHS, STARTS = torch.zeros(3, 1).int(), torch.ones(3).int(), torch.arange(4)
SLOTS, COS, SCALES = torch.arange(5), torch.ones(9, 4), torch.ones(1, 5, 2)
BYTES = K.to(torch.int8)


@pytest.fixture
def ops(package):  # noqa: F811
    torch.manual_seed(0)
    return package.ops


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("attention", (Q[0], K, K), "q .* has 3 dimensions"),
        ("attention", (Q[:, :, :3], K, K), "q has 3 heads, which is no multiple of the keys' 2"),
        ("attention", (Q, K[:, :, :0], K[:, :, :0]), "no multiple of the keys' 0"),
        ("attention", (Q[..., :0], K[..., :0], K), "the heads of q have no elements"),
        ("attention", (Q, K, K[..., :0]), "the heads of v have no elements"),
        ("attention", (Q, K[..., :4], K), "they differ in D"),
        ("attention", (Q, K, K[:, :4]), "they differ in S"),
        ("attention", (Q, K.half(), K), "k is float16, and must be float32"),
        ("attention", (Q, K, K, 0.5), "causal is 0.5"),
        ("attention", (Q, K, K, False, float("nan")), "scale is nan"),
        ("attention_varlen", (Q[0], K[0], K[0], STARTS, STARTS[1:]), "they differ in C"),
        ("attention_varlen", (Q[0], K[0], K[0], STARTS.float(), STARTS), "cu_seqlens_q is float32"),
        ("paged_decode", (Q[0], K, K, TABLE[:2], LENGTHS), "they differ in B"),
        ("paged_decode", (Q[0], BYTES, BYTES, TABLE, LENGTHS), "k_cache is int8, which needs k_scales"),
        ("paged_decode", (Q[0], K, K, TABLE, LENGTHS, None, SCALES), "k_cache is float32, which takes no k_scales"),
        ("paged_decode", (Q[0], K[:, :0], K[:, :0], TABLE, LENGTHS), "the pages of k_cache hold no tokens"),
        ("mla_decode", (Q[0], K[0], TABLE, LENGTHS, 1.0), "latent_dim is 512, and must be a whole number from 1 to 8"),
        ("mla_decode", (Q[0], K[0], TABLE, LENGTHS, None, 4), "scale must be a number"),
        ("mla_prefill", (Q[0], K[0], TABLE, LENGTHS, STARTS[1:], 1.0, 4), "cu_seqlens .* where C must be 4"),
        ("cache_append", (K[0], K[0], K + 1, K + 1, SLOTS, COS, COS), "all of cos, sin and positions, or none"),
        ("cache_append", (K[0], K[0], K + 1, K + 1, SLOTS, COS.T, COS.T, SLOTS), "cos has 9 columns, .* at most 4"),
        ("cache_append", (K[0], K[0], K + 1, K + 1, SLOTS, COS[:0], COS[:0], SLOTS), "cos has no rows"),
        ("cache_append", (K[0], K[0], *[K + 1] * 2, SLOTS), "k_cache and v_cache share memory"),
        ("mla_cache_append", (COS[:5], COS[:5, :2], K[0], SLOTS), "cache .* where D must be 6"),
        ("mla_cache_append", (COS[:5], COS[:5, :0], K[0], SLOTS), "need an element a token"),
    ],
)
def test_a_wrong_argument_is_named(package, ops, name, arguments, message):  # noqa: F811
    with pytest.raises(package.ArgumentError, match=message):
        getattr(ops, name)(*arguments)


def check_autograd(ours, reference, inputs, loss):
    found, expected = (torch.autograd.grad(loss(function(*inputs)), inputs) for function in (ours, reference))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def test_autograd_follows_attention(ops):
    inputs = leaves((2, 7, 4, 6), (2, 5, 2, 6), (2, 5, 2, 6))
    check_autograd(lambda *x: ops.attention(*x, True, 0.3), lambda *x: attended(*x, True, 0.3)[0], inputs, torch.sum)


def test_autograd_follows_packed_sequences_and_the_logsumexp(ops):
    starts = [0, 2, 6], [0, 5, 9]
    check_autograd(
        lambda *x: ops.attention_varlen(*x, *map(torch.tensor, starts), return_lse=True),
        lambda *x: attended_packed(*x, *starts, False),
        leaves((6, 2, 3), (9, 1, 3), (9, 1, 5)),
        lambda results: results[0].square().sum() + results[1].sin().sum(),
    )


def test_no_gradient_is_kept_where_none_is_wanted(ops):
    inputs = leaves((2, 7, 4, 6), (2, 5, 2, 6), (2, 5, 2, 6))
    with torch.no_grad():
        found = ops.attention(*inputs, True, 0.3)
    assert not found.requires_grad
    torch.testing.assert_close(found, attended(*inputs, True, 0.3)[0].float())
