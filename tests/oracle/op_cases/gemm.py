import torch
import torch.nn.functional as functional

from op_cases.trial import BF16, F16, F32, case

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
