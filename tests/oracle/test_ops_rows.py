"""The refusals and the autograd of norms, softmax, RoPE and mixtures of experts. test_ops.py has their results."""

import pytest
import torch
import torch.nn.functional as functional
from op_cases.rows import rotated
from test_python import built, package  # noqa: F401

ANGLES = torch.linspace(0, 9, 15).view(5, 3)
POSITIONS = torch.tensor([[4, 0, 2], [1, 1, 3]])
X = (2, 3, 2, 7)


def rope(ops, x, *arguments):
    return ops.rope(x, ANGLES.cos(), ANGLES.sin(), *arguments)


# The inputs' shapes, our function, and PyTorch's.
DIFFERENTIABLE = {
    "rms_norm": ([X, [7]], lambda ops, *a: ops.rms_norm(*a, 0.1), lambda x, w: functional.rms_norm(x, [7], w, 0.1)),
    "layer_norm": (
        [X, [7], [7]],
        lambda ops, *a: ops.layer_norm(*a).mul_(2),
        lambda x, *weights: functional.layer_norm(x, [7], *weights) * 2,
    ),
    "add_rms_norm": (
        [X, X, [7]],
        lambda ops, *a: torch.mul(*ops.add_rms_norm(*a, 0.1)),
        lambda x, r, w: functional.rms_norm(x + r, [7], w, 0.1) * (x + r),
    ),
    "add_layer_norm": (
        [X, X, [7], [7]],
        lambda ops, *a: ops.add_layer_norm(*a)[0],
        lambda x, r, *weights: functional.layer_norm(x + r, [7], *weights),
    ),
    "no rows": ([[0, 7], [7]], lambda ops, *a: ops.rms_norm(*a), lambda x, w: functional.rms_norm(x, [7], w)),
    "softmax": ([X], lambda ops, x: ops.softmax(x), lambda x: x.softmax(-1)),
    "rope": ([X], rope, lambda x: rotated(x, ANGLES[:3], False)),
    "rope with positions": (
        [X],
        lambda ops, x: rope(ops, x, POSITIONS, True),
        lambda x: rotated(x, ANGLES[POSITIONS], True),
    ),
}


@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, torch.float32) for name in DIFFERENTIABLE), ("layer_norm", torch.bfloat16)]
)
def test_gradients_match_pytorch(package, name, dtype):  # noqa: F811
    shapes, ours, theirs = DIFFERENTIABLE[name]
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    exact = [each.detach().double().requires_grad_() for each in inputs]
    pull = torch.randn(shapes[0], dtype=dtype)
    ours(package.ops, *inputs).backward(pull)
    theirs(*exact).backward(pull.double())
    for found, expected in zip(inputs, exact, strict=True):
        torch.testing.assert_close(
            found.grad,
            expected.grad.to(dtype),
            rtol=None if dtype != torch.float32 else 1e-4,
            atol=None if dtype != torch.float32 else 1e-5,
        )


def test_rope_has_no_gradient_for_its_tables(package):  # noqa: F811
    result = package.ops.rope(torch.ones(X), ANGLES.cos().requires_grad_(), ANGLES.sin())
    with pytest.raises(package.Error, match="no gradient for cos and sin"):
        result.sum().backward()


ones = torch.ones
IDS = torch.zeros(3, 2, dtype=torch.int64)
CODES = [ones(3, 8), ones(2, 8, 8).char(), ones(2, 8, 4).char(), ones(3, 2), IDS]


@pytest.mark.parametrize(
    ("name", "arguments", "options", "message"),
    [
        ("add_rms_norm", [ones(3, 4), ones(2, 4), ones(4)], {}, "residual .* differ in their first dimensions"),
        ("add_rms_norm", [ones(2, 4), ones(2, 4), ones(4)], {"out": ones(2, 4)}, "out must be a tuple of 2 tensors"),
        ("quantized_rms_norm", [ones(4), ones(4)], {"dtype": "int4"}, "dtype is 'int4', and must be one of int8"),
        (
            "quantized_rms_norm",
            [ones(4), ones(4)],
            {"dtype": "float8_e4m3fn", "out": (ones(4).char(), None)},
            "out is int8, and dtype is float8_e4m3fn",
        ),
        ("rope", [ones(1, 2, 1, 5), ANGLES, ANGLES], {}, "3 columns, one for each pair, and a head of x has only 5"),
        ("rope", [ones(1, 6, 1, 6), ANGLES, ANGLES], {}, "5 rows, which are too few"),
        ("rope", [ones(X), ANGLES[:0], ANGLES[:0], POSITIONS], {}, "0 rows, which are too few"),
        ("rope", [ones(X), ANGLES, ANGLES, POSITIONS.T], {}, "positions .* differ in their first dimensions"),
        ("rope", [ones(X), ANGLES, ANGLES, POSITIONS.float()], {}, "positions is float32"),
        ("moe_route", [ones(3, 8), 9], {}, "topk is 9, and must be a whole number from 1 to 8"),
        ("moe_route", [ones(3, 8), 3], {"groups": 4, "topk_groups": 1}, "topk is 3, .* from 1 to 2"),
        ("moe_route", [ones(3, 8), 2], {"groups": 3}, "8 experts do not make 3 equal groups"),
        ("moe_route", [ones(3, 1025), 2], {}, "1025 experts, and must be from 1 to 1024"),
        ("weight_only_moe", [*CODES, ones(2, 3, 1), ones(2, 8, 1)], {}, "gate_up_scales has 3 by 1 numbers"),
        ("weight_only_moe", [*CODES, ones(2, 8, 1), ones(1, 8, 1)], {}, "down_scales .* they differ in E"),
        ("moe_sort", [IDS, 0], {}, "experts is 0"),
        ("fused_moe", [ones(3, 8), ones(2, 7, 8), ones(2, 8, 4), ones(3, 2), IDS], {}, "7 rows, .* twice the 4"),
        ("fused_moe", [ones(3, 8), ones(2, 8, 8), ones(3, 8, 4), ones(3, 2), IDS], {}, "they differ in E"),
        ("fused_moe", [ones(3, 8), ones(2, 8, 8), ones(2, 8, 4), IDS, ones(3, 2)], {}, "topk_weights is int64"),
    ],
)
def test_a_wrong_argument_is_named(package, name, arguments, options, message):  # noqa: F811
    with pytest.raises(package.ArgumentError, match=message):
        getattr(package.ops, name)(*arguments, **options)
