"""The refusals and the autograd of products and convolutions. test_ops.py has their results."""

import pytest
import torch
import torch.nn.functional as functional
from op_cases.gemm import ACTIVATIONS, product_of_groups
from op_cases.trial import FP8, TOLERANCES
from test_python import built, package  # noqa: F401

# The inputs' shapes for a count of tokens, our function, and PyTorch's.
DIFFERENTIABLE = {
    "gemm": (lambda m: [(m, 13), (7, 13), (7,)], lambda ops, *a: ops.gemm(*a), functional.linear),
    "batched_gemm": (
        lambda m: [(2, m, 13), (2, 7, 13), (2, 7)],
        lambda ops, *a: ops.batched_gemm(*a),
        lambda x, weight, bias: x @ weight.mT + bias[:, None],
    ),
    "grouped_gemm": (
        lambda m: [(m, 13), (3, 7, 13), (3, 7)],
        lambda ops, x, weight, *a: ops.grouped_gemm(x, weight, torch.tensor([2, 2, len(x) - 1]), *a),
        lambda x, weight, bias: product_of_groups(x, weight, [2, 2, len(x) - 1], bias),
    ),
    "conv2d": (
        lambda n: [(n, 3, 6, 5), (4, 3, 3, 2), (4,)],
        lambda ops, x, weight, bias, activation: ops.conv2d(x, weight, bias, (2, 1), 1, activation),
        lambda *a: functional.conv2d(*a, (2, 1), 1),
    ),
}


@pytest.mark.parametrize(
    ("name", "activation", "dtype"),
    [
        *(("gemm", activation, torch.float32) for activation in ACTIVATIONS),
        ("gemm", "silu", torch.bfloat16),
        ("batched_gemm", "gelu", torch.float32),
        ("grouped_gemm", "silu", torch.float32),
        ("conv2d", "gelu_tanh", torch.float32),
    ],
)
def test_gradients_match_pytorch_and_compile_once(package, name, activation, dtype):  # noqa: F811
    shapes, ours, theirs = DIFFERENTIABLE[name]
    torch.manual_seed(0)
    compiled = set()
    for count in (5, 3, 70):
        inputs = [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes(count)]
        exact = [tensor.detach().double().requires_grad_() for tensor in inputs]
        result = ours(package.ops, *inputs, activation)
        gradient = torch.randn_like(result)
        found = torch.autograd.grad(result, inputs, gradient)
        expected = torch.autograd.grad(ACTIVATIONS[activation](theirs(*exact)), exact, gradient.double())
        for a, b in zip(found, expected, strict=True):
            torch.testing.assert_close(a.double(), b, rtol=0, atol=TOLERANCES[dtype] * b.abs().max().item())
        compiled.add(package._core.compiled_operators())
    assert len(compiled) == 1


def test_a_frozen_weight_and_a_result_changed_in_place(package):  # noqa: F811
    x, weight = torch.randn(4, 13, requires_grad=True), torch.randn(7, 13)
    package.ops.gemm(x, weight).mul_(2).sum().backward()
    torch.testing.assert_close(x.grad, 2 * weight.sum(0).expand(4, 13))


def zeros(*shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype)


X, NIBBLES, BYTES, SCALES = zeros(2, 64), zeros(6, 32, dtype=torch.uint8), zeros(6, 64, dtype=torch.int8), zeros(6, 2)
CODES = (BYTES[:2], BYTES, zeros(2, 1), SCALES)
IMAGE, FILTERS = zeros(1, 3, 5, 5), zeros(4, 3, 3, 3)
REFUSALS = {
    "they differ in K": lambda ops: ops.gemm(X, zeros(6, 63)),
    "weight is int8, and must be float32": lambda ops: ops.gemm(X, BYTES),
    "activation is 'tanh'": lambda ops: ops.gemm(X, X, activation="tanh"),
    "they differ in B": lambda ops: ops.batched_gemm(zeros(2, 3, 4), zeros(3, 3, 4)),
    "they differ in G": lambda ops: ops.grouped_gemm(X, zeros(3, 6, 64), torch.tensor([1, 2])),
    "offsets is float32": lambda ops: ops.grouped_gemm(X, zeros(3, 6, 64), zeros(3)),
    "rows of 32 bytes, each with two 4-bit codes, and its input has 32": lambda ops: ops.weight_only_gemm(
        X[:, :32], NIBBLES, SCALES
    ),
    "rows of 64 elements, and its input has 32": lambda ops: ops.weight_only_gemm(X[:, :32], BYTES, SCALES),
    "6 by 3 numbers, which do not cut the 6 by 64": lambda ops: ops.weight_only_gemm(X, NIBBLES, zeros(6, 3)),
    "4 by 2 numbers": lambda ops: ops.weight_only_gemm(X, NIBBLES, zeros(4, 2)),
    "zeros is only for 4-bit codes": lambda ops: ops.weight_only_gemm(X, BYTES, SCALES, SCALES.byte()),
    "more than 2\\^30 bytes": lambda ops: ops.weight_only_gemm(
        X, torch.empty(2, 2**30, dtype=torch.uint8)[:, :32], SCALES[:2]
    ),
    "weight is float8_e4m3fn, and must be int8": lambda ops: ops.scaled_gemm(BYTES[:2], BYTES.view(FP8), *CODES[2:]),
    "x_scales has 5 numbers for each row": lambda ops: ops.scaled_gemm(*CODES[:2], zeros(2, 5), SCALES),
    "out is float32, and dtype is bfloat16": lambda ops: ops.scaled_gemm(*CODES, dtype="bfloat16", out=zeros(2, 6)),
    "they differ in C": lambda ops: ops.conv2d(IMAGE, FILTERS[:, :2]),
    "a filter of 3 by 3 does not fit an image of 2 by 5": lambda ops: ops.conv2d(IMAGE[:, :, :2], FILTERS),
    r"stride\[1\] is 0": lambda ops: ops.conv2d(IMAGE, FILTERS, stride=(1, 0)),
    r"padding\[0\] is -1": lambda ops: ops.conv2d(IMAGE, FILTERS, padding=-1),
    "padding is 'same', and must be a whole number or two": lambda ops: ops.conv2d(IMAGE, FILTERS, padding="same"),
    "more than 2\\^30 pixels": lambda ops: ops.conv2d(IMAGE, FILTERS, padding=2**20),
    "where P must be 5": lambda ops: ops.conv2d_backward_input(zeros(1, 4, 3, 3), FILTERS, 7),
    "where Q must be 4": lambda ops: ops.conv2d_backward_weight(zeros(1, 4, 3, 3), IMAGE, (3, 2)),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_wrong_call_is_refused(package, message):  # noqa: F811
    with pytest.raises(ValueError, match=message):
        REFUSALS[message](package.ops)
