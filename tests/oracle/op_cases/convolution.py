import random

import torch
import torch.nn.functional as functional

from op_cases.gemm import ACTIVATIONS
from op_cases.trial import BF16, F16, F32, case


@case(dtype=F16, image=(3, 9, 7), filters=(5, 3, 2), stride=(2, 1), padding=(1, 2), activation="relu")
@case(dtype=F32, image=(1, 1, 1), filters=(1, 1, 1), stride=1, padding=0, activation=None)
@case(dtype=F32, image=(33, 13, 12), filters=(70, 3, 3), stride=1, padding=1, activation="gelu", slow=True)
@case(dtype=BF16, image=(8, 8, 8), filters=(9, 1, 1), stride=3, padding=0, activation="silu", slow=True)
@case(dtype=F16, image=(32, 4, 4), filters=(16, 4, 4), stride=1, padding=0, activation=None, slow=True)
def conv2d(t, dtype, image, filters, stride, padding, activation):
    """And both its gradients."""
    weight = t.random(filters[0], image[0], *filters[1:], dtype=dtype, size=image[0] ** -0.5)
    bias = t.random(filters[0], dtype=dtype)
    for n in t.counts(2, 1, 3, 0):
        x = t.random(n, *image, dtype=dtype)
        exact = [x.double().requires_grad_(), weight.double().requires_grad_()]
        sums = functional.conv2d(*exact, bias.double(), stride, padding)
        t.check(t("conv2d", x, weight, bias, stride, padding, activation), ACTIVATIONS[activation](sums), dtype)
        gradient = t.random(*sums.shape, dtype=dtype)
        of_x, of_weight = torch.autograd.grad(sums, exact, gradient.double())
        t.check(t("conv2d_backward_input", gradient, weight, image[1:], stride, padding), of_x, dtype)
        t.check(t("conv2d_backward_weight", gradient, x, filters[1:], stride, padding), of_weight, dtype)


@case(dtype=F32)
def conv2d_with_channels_last(t, dtype):
    weight = t.random(4, 3, 3, 6, dtype=dtype).permute(0, 3, 1, 2)
    for n in t.counts(2, 1):
        x, out = t.random(n, 5, 7, 6, dtype=dtype).permute(0, 3, 1, 2), torch.zeros(n, 5, 7, 4).permute(0, 3, 1, 2)
        t("conv2d", x, weight, padding=1, out=out)
        t.check(out, functional.conv2d(x.double(), weight.double(), padding=1), dtype)


@case()
def conv2d_of_no_channels(t):
    bias = t.random(4)
    found = t("conv2d", t.random(2, 0, 5, 5), t.random(4, 0, 3, 3), bias, activation="relu")
    t.check(found, bias.relu()[:, None, None].expand(2, 4, 3, 3))


@case(seed=0, slow=True)
def conv2d_of_random_shapes(t, seed):
    choose = random.Random(seed)
    for _ in range(3):
        size, stride, padding = ([choose.randint(low, 4) for _ in range(2)] for low in (1, 1, 0))
        image = (choose.choice([1, 3, 16]), *(choose.randint(side, 17) for side in size))
        filters, dtype = (choose.choice([1, 8, 50]), *size), choose.choice([F32, F16, BF16])
        conv2d(t, dtype, image, filters, stride, padding, None)
