import random

import torch
import torch.nn.functional as functional

from op_cases.trial import BF16, F16, F32, FP8, case

ACTIVATIONS = {
    None: lambda x: x,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
}


@case(dtype=F32, n=19, k=45, activation="gelu")
@case(dtype=F16, n=40, k=128, activation="silu")
@case(dtype=F16, n=1, k=1, activation="relu")
@case(dtype=BF16, n=7, k=33, activation="gelu_tanh")
@case(dtype=F32, n=5, k=0, activation="relu")
@case(dtype=F32, n=0, k=5, activation=None)
def gemm(t, dtype, n, k, activation):
    weight, bias = t.random(n, k, dtype=dtype, size=max(k, 1) ** -0.5), t.random(n, dtype=dtype)
    for m in t.counts(3, 1, 70, 0):
        x = t.random(m, k, dtype=dtype)
        expected = ACTIVATIONS[activation](x.double() @ weight.double().T + bias.double())
        t.check(t("gemm", x, weight, bias, activation), expected, dtype)


@case(dtype=F16)
def gemm_of_views(t, dtype):
    weight = t.random(33, 21, dtype=dtype)[1:, 1:].T
    for m in t.counts(5, 2, 37):
        x, whole = t.random(32, m, dtype=dtype).T, torch.full((m, 25), 7.0, dtype=dtype)
        t("gemm", x, weight, out=whole[:, 3:23])
        t.check(whole, functional.pad(x.double() @ weight.double().T, (3, 2), value=7), dtype)


@case(dtype=F32, n=150, k=300, slow=True)
@case(dtype=BF16, n=64, k=70, slow=True)
def gemm_of_a_transposed_weight(t, dtype, n, k):
    weight = t.random(k, n, dtype=dtype).T
    for m in t.counts(5, 1, 170):
        x = t.random(m, k, dtype=dtype)
        t.check(t("gemm", x, weight), x.double() @ weight.double().T, dtype)


@case(dtype=F16, n=21, k=64, activation="relu")
@case(dtype=F32, n=1, k=7, activation=None, slow=True)
@case(dtype=BF16, n=33, k=19, activation="gelu", slow=True)
@case(dtype=F32, n=3, k=0, activation="silu")
def batched_gemm(t, dtype, n, k, activation):
    for batch, m in t.counts((3, 5), (1, 1), (2, 70), (260 if n == 1 else 4, 2)):
        x, bias = t.random(batch, m, k, dtype=dtype), t.random(batch, n, dtype=dtype)
        weight = t.random(batch, n, k + 8, dtype=dtype)[..., :k]
        expected = ACTIVATIONS[activation](x.double() @ weight.double().mT + bias.double()[:, None])
        t.check(t("batched_gemm", x, weight, bias, activation), expected, dtype)
    t.check(t("batched_gemm", x[:, :0], weight), expected[:, :0], dtype)


def product_of_groups(x, weight, offsets, bias):
    """With zeros for the rows after the last group."""
    starts = [0, *offsets[:-1]]
    groups = [x[a:b] @ w.T + c for a, b, w, c in zip(starts, offsets, weight, bias, strict=True)]
    return functional.pad(torch.cat(groups), (0, 0, 0, len(x) - offsets[-1]))


@case(dtype=F16, n=37, k=64, index=torch.int32)
@case(dtype=F32, n=1, k=13, index=torch.int64, slow=True)
@case(dtype=F32, n=4, k=0, index=torch.int32, slow=True)
def grouped_gemm(t, dtype, n, k, index):
    weight, bias = t.random(3, n + 1, k, dtype=dtype)[:, 1:], t.random(3, n, dtype=dtype)
    ends = {9: [2, 2, 9], 1: [0, 1, 1], 90: [70, 71, 85], 0: [0, 0, 0]}
    for m in t.counts(*ends):
        x = t.random(m, k, dtype=dtype)
        expected = product_of_groups(x.double(), weight.double(), ends[m], bias.double())
        t.check(t("grouped_gemm", x, weight, torch.tensor(ends[m], dtype=index), bias, "relu"), expected.relu(), dtype)
    if k:
        x, wild = t.random(9, k, dtype=dtype), torch.tensor([-5, 2**30, 2**31 - 1], dtype=index)
        expected = product_of_groups(x.double(), weight.double(), [0, 9, 9], bias.double())
        t.check(t("grouped_gemm", x, weight, wild, bias, "relu"), expected.relu(), dtype)


def random_codes(t, kind, *shape):
    return t.random(*shape, dtype=FP8, size=50) if kind == FP8 else t.integers(-128, 128, *shape, dtype=torch.int8)


def random_scales(t, shape, block, dtype=F32):
    """One for each block, and the same for each element."""
    scales = (t.random(*(-(-extent // length) for extent, length in zip(shape, block, strict=True))).abs() + 0.5) / 200
    return scales.to(dtype), spread(scales.to(dtype), shape, block)


def spread(values, shape, block):
    return values.double().repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)[: shape[0], : shape[1]]


@case(kind=FP8, n=19, k=256, x_block=256, block=(1, 256), dtype=F16, slow=True)
@case(kind=FP8, n=130, k=256, x_block=128, block=(128, 128), dtype=BF16)
@case(kind=FP8, n=5, k=45, x_block=15, block=(5, 45), dtype=F16, slow=True)
@case(kind=torch.int8, n=19, k=96, x_block=96, block=(1, 96), dtype=F32)
@case(kind=torch.int8, n=1, k=1, x_block=1, block=(1, 1), dtype=F16, slow=True)
@case(kind=torch.int8, n=9, k=200, x_block=128, block=(3, 40), dtype=F16, slow=True)
@case(kind=torch.int8, n=3, k=0, x_block=1, block=(1, 1), dtype=F16)
def scaled_gemm(t, kind, n, k, x_block, block, dtype):
    weight, bias = random_codes(t, kind, n, k + 16)[:, :k], t.random(n)
    weight_scales, of_weight = random_scales(t, (n, k), block)
    for m in t.counts(3, 1, 70, 0):
        x = random_codes(t, kind, m, k)
        x_scales, of_x = random_scales(t, (m, k), (1, x_block))
        expected = functional.silu((x.double() * of_x) @ (weight.double() * of_weight).T + bias.double())
        t.check(t("scaled_gemm", x, weight, x_scales, weight_scales, bias, "silu", dtype=dtype), expected, dtype)


def random_weight(t, kind, shape, block, dtype):
    """Its codes, scales, zeros and values."""
    n, k = shape
    scales, factors = random_scales(t, shape, block, dtype)
    zeros = t.integers(0, 16, *scales.shape, dtype=torch.uint8) if kind == "int4 with zeros" else None
    if isinstance(kind, str):
        weight = t.integers(0, 256, n, k // 2 + 16, dtype=torch.uint8)[:, 16:]
        codes = torch.stack([weight & 15, weight >> 4], 2).reshape(n, k).double()
        codes -= 8 if zeros is None else spread(zeros, shape, block)
    else:
        weight = random_codes(t, kind, n, k)
        codes = weight.double()
    return weight, scales, zeros, codes * factors


@case(kind="int4", n=37, k=256, group=128, dtype=F16)
@case(kind="int4 with zeros", n=20, k=96, group=32, dtype=BF16, slow=True)
@case(kind="int4 with zeros", n=1, k=42, group=14, dtype=F16, slow=True)
@case(kind="int4", n=9, k=136, group=128, dtype=F32, slow=True)
@case(kind=torch.int8, n=19, k=128, group=128, dtype=F16, slow=True)
@case(kind=torch.int8, n=7, k=45, group=45, dtype=BF16, slow=True)
@case(kind=FP8, n=7, k=64, group=32, dtype=F16, slow=True)
@case(kind="int4", n=0, k=8, group=8, dtype=F16)
def weight_only_gemm(t, kind, n, k, group, dtype):
    weight, scales, zeros, values = random_weight(t, kind, (n, k), (1, group), dtype)
    bias = t.random(n, dtype=dtype)
    for m in t.counts(3, 1, 20, 70, 0):
        x = t.random(m, k, dtype=dtype)
        expected = (x.double() @ values.T + bias.double()).relu()
        t.check(t("weight_only_gemm", x, weight, scales, zeros, bias, "relu"), expected, dtype)


def run_backward(t, name, *tensors):
    """Of the operators that only autograd calls."""
    return t.to_host(t.package._core.Operator(name)((*map(t.to_device, tensors), None), ()))


@case(dtype=F16, n=19, k=45)
@case(dtype=BF16, n=70, k=33, slow=True)
@case(dtype=F32, n=1, k=130, slow=True)
def gemm_backward_weight(t, dtype, n, k):
    for m in t.counts(3, 1, 300, 0):
        gradient, x = t.random(m, n, dtype=dtype), t.random(m, k + 3, dtype=dtype)[:, 3:]
        t.check(run_backward(t, "gemm_backward_weight", gradient, x), gradient.double().T @ x.double(), dtype)


@case(dtype=F16, slow=True)
@case(dtype=F32, slow=True)
def gemm_backward_of_many_weights(t, dtype):
    for m in t.counts(7, 100):
        gradient, x, ends = t.random(3, m, 19, dtype=dtype), t.random(3, m, 33, dtype=dtype), [2, 2, m - 1]
        t.check(run_backward(t, "batched_gemm_backward_weight", gradient, x), gradient.double().mT @ x.double(), dtype)
        gradient, x = gradient[0], x[0]
        expected = [gradient[a:b].double().T @ x[a:b].double() for a, b in zip([0, *ends], ends, strict=False)]
        found = run_backward(t, "grouped_gemm_backward_weight", gradient.clone(), x.clone(), torch.tensor(ends))
        t.check(found, torch.stack(expected), dtype)


def random_layout(choose, matrix):
    """The same numbers, by rows or by columns, and perhaps as a slice."""
    if choose.random() < 0.4:
        return random_layout(choose, matrix.T).T
    before = choose.choice([0, 0, 1, 8])
    return functional.pad(matrix, (before, choose.choice([0, 0, 3])))[:, before : before + matrix.shape[1]]


@case(seed=0, slow=True)
@case(seed=1, slow=True)
def gemm_of_random_shapes(t, seed):
    choose = random.Random(seed)
    for _ in range(4):
        m, n = (choose.choice([1, 2, 16, 33, 49, 64, 130]) for _ in range(2))
        group, dtype = choose.choice([2, 8, 24, 32, 128]), choose.choice([F32, F16, BF16])
        k, kind = group * choose.choice([1, 3, 4]), choose.choice(["int4", "int4 with zeros", torch.int8])
        x = random_layout(choose, t.random(m, k, dtype=dtype))
        weight = random_layout(choose, t.random(n, k, dtype=dtype))
        t.check(t("gemm", x, weight), x.double() @ weight.double().T, dtype)
        codes, scales, zeros, values = random_weight(t, kind, (n, k), (1, group), dtype)
        found = t("weight_only_gemm", x, random_layout(choose, codes), random_layout(choose, scales), zeros)
        t.check(found, x.double() @ values.T, dtype)


@case(n=140, k=1024, rows=(16, 1, 40), slow=True)
@case(n=3, k=32, rows=(2, 2100), slow=True)
def weight_only_gemm_in_parts(t, n, k, rows):
    """A long sum is split, and many rows go slice by slice."""
    weight, scales, zeros, values = random_weight(t, "int4 with zeros", (n, k), (1, 128), F16)
    for m in t.counts(*rows):
        x = t.random(m, k, dtype=F16)
        t.check(t("weight_only_gemm", x, weight, scales, zeros), x.double() @ values.T, F16)
