import torch
import torch.nn.functional as functional

from op_cases.gemm import random_weight
from op_cases.trial import BF16, F16, F32, FP8, case


@case(dtype=F32, experts=8, topk=2, normalize=True)
@case(dtype=F16, experts=61, topk=5, normalize=False)
@case(dtype=BF16, experts=1, topk=1, normalize=False)
@case(dtype=F32, experts=1024, topk=8, normalize=True, slow=True)
def moe_route(t, dtype, experts, topk, normalize):
    for tokens in t.counts(35 if experts < 10 else 3, 1, 0):
        logits = t.random(tokens, experts + 8, dtype=dtype)[:, 8:]
        logits[1:2] = 0
        scores, ids = (each[:, :topk] for each in logits.double().softmax(-1).sort(stable=True, descending=True))
        weights, found = t("moe_route", logits, topk, normalize=normalize)
        t.check(found, ids.int())
        t.check(weights, scores / scores.sum(-1, keepdim=True) if normalize else scores, F32)


@case(scoring="softmax", experts=15, groups=5)
@case(scoring="sigmoid", experts=32, groups=4)
@case(scoring="sigmoid", experts=256, groups=8, slow=True)
def moe_route_in_groups(t, scoring, experts, groups):
    """As DeepSeek-V2 and V3 do."""
    bias = t.random(experts, size=0.2) if scoring == "sigmoid" else None
    for tokens in t.counts(7, 1):
        logits = t.random(tokens, experts)
        scores = logits.double().softmax(-1) if bias is None else logits.double().sigmoid()
        merit = (scores if bias is None else scores + bias).view(tokens, groups, -1)
        losers = merit.topk(1 if bias is None else 2).values.sum(-1).argsort()[:, :-2]
        ids = (
            merit.scatter(1, losers[..., None].expand(-1, -1, experts // groups), -torch.inf).flatten(1).topk(4).indices
        )
        weights, found = t("moe_route", logits, 4, scoring, True, bias=bias, groups=groups, topk_groups=2, scale=2.5)
        t.check(found, ids.int())
        t.check(weights, functional.normalize(scores.gather(1, ids), p=1) * 2.5, F32)


def spoil(ids, experts):
    """Some ids name no expert. In 32 bits, one would pass for the first."""
    ids[1:2, :1], ids[2:3, -1:], ids[3:4, :1] = -1, experts, 2**32 if ids.dtype == torch.int64 else 2**31 - 1
    return ids


@case(index=torch.int64, experts=7, topk=3, tokens=41)
@case(index=torch.int32, experts=1, topk=1, tokens=5)
@case(index=torch.int32, experts=5, topk=8, tokens=2101, slow=True)
def moe_sort(t, index, experts, topk, tokens):
    for count in t.counts(tokens, 1, 0):
        ids = spoil(t.integers(0, experts, count, topk + 1, dtype=index)[:, 1:], experts)
        keys = torch.where((ids >= 0) & (ids < experts), ids, experts).flatten()
        order, offsets = t("moe_sort", ids, experts)
        t.check(order, keys.argsort(stable=True).int())
        t.check(offsets, keys.bincount(minlength=experts)[:experts].cumsum(0).int())


def mixture(x, gate_up, down, weights, ids):
    result = torch.zeros(x.shape, dtype=torch.float64)
    for expert in range(len(down)):
        gate, up = (x.double() @ gate_up[expert].double().T).tensor_split(2, -1)
        share = (weights.double() * (ids == expert)).sum(-1, keepdim=True)
        result += share * ((functional.silu(gate) * up) @ down[expert].double().T)
    return result


@case(dtype=F16, experts=4, hidden=64, width=32, counts=(5, 1, 37, 0))
@case(dtype=F32, experts=3, hidden=21, width=9, counts=(4, 1, 23, 0))
@case(dtype=F32, experts=3, hidden=5, width=0, counts=(3,))
@case(dtype=BF16, experts=5, hidden=45, width=19, counts=(2, 70), slow=True)
@case(dtype=BF16, experts=3, hidden=64, width=96, counts=(2, 9, 70), slow=True)
@case(dtype=F16, experts=1, hidden=1, width=1, counts=(1, 9), slow=True)
@case(dtype=F16, experts=6, hidden=128, width=192, counts=(3, 130, 600), slow=True)
@case(dtype=F32, experts=3, hidden=8, width=4, counts=(4101,), slow=True)
def fused_moe(t, dtype, experts, hidden, width, counts):
    gate_up = t.random(experts, 2 * width, hidden, dtype=dtype, size=hidden**-0.5)
    down = t.random(experts, hidden, width, dtype=dtype, size=max(width, 1) ** -0.5)
    for tokens in t.counts(*counts):
        x, weights = t.random(tokens, hidden + 8, dtype=dtype)[:, 8:], t.random(tokens, 3).abs()
        ids = spoil(t.integers(0, experts, tokens, 3, dtype=torch.int64 if dtype == F16 else torch.int32), experts)
        t.check(t("fused_moe", x, gate_up, down, weights, ids), mixture(x, gate_up, down, weights, ids), dtype)


@case(kind="int4 with zeros", dtype=F16, hidden=64, width=32, block=(1, 32), counts=(1, 3, 21, 0))
@case(kind=torch.int8, dtype=F32, hidden=21, width=9, block=(1, 128), counts=(2, 7), slow=True)
@case(kind=FP8, dtype=BF16, hidden=256, width=128, block=(128, 128), counts=(1, 70), slow=True)
@case(kind=torch.int8, dtype=F16, hidden=96, width=64, block=(1, 128), counts=(1, 4, 70), slow=True)
@case(kind="int4", dtype=BF16, hidden=256, width=384, block=(1, 128), counts=(1, 70), slow=True)
@case(kind="int4", dtype=F16, hidden=22, width=6, block=(1, 2), counts=(1, 9), slow=True)
def weight_only_moe(t, kind, dtype, hidden, width, block, counts):
    def stack(*shape):
        """Codes, scales, zeros and the values, which are about 1 in a row's sum."""
        parts = zip(*(random_weight(t, kind, shape, block, F32) for _ in range(3)), strict=True)
        codes, scales, zeros, values = (None if part[0] is None else torch.stack(part) for part in parts)
        size = 2.0 ** -(values.std() * shape[1] ** 0.5).log2().round().item()
        return codes, scales * size, zeros, values * size

    codes, scales, zeros, values = zip(stack(2 * width, hidden), stack(hidden, width), strict=True)
    for tokens in t.counts(*counts):
        x, weights = t.random(tokens, hidden + 8, dtype=dtype)[:, 8:], t.random(tokens, 2, dtype=dtype).abs()
        ids = spoil(t.integers(0, 3, tokens, 2), 3)
        found = t("weight_only_moe", x, *codes, weights, ids, *scales, *zeros)
        t.check(found, mixture(x, *values, weights, ids), dtype)
