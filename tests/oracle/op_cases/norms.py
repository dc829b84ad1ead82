import torch
import torch.nn.functional as functional

from op_cases.trial import BF16, F16, F32, FP8, case


def weights_for(t, norm, width, dtype):
    return [t.random(width, dtype=dtype) for _ in range(1 if norm == "rms" else 2)]


def normed(x, weights):
    exact = [weight.double() for weight in weights]
    if len(weights) == 1:
        return functional.rms_norm(x.double(), x.shape[-1:], *exact, 1e-6)
    return functional.layer_norm(x.double(), x.shape[-1:], *exact)


@case(norm="rms", dtype=F32, width=301)
@case(norm="rms", dtype=F16, width=1)
@case(norm="rms", dtype=F16, width=0)
@case(norm="rms", dtype=BF16, width=256)
@case(norm="layer", dtype=F16, width=5120)
@case(norm="layer", dtype=F32, width=70001, slow=True)
@case(norm="rms", dtype=BF16, width=131072, slow=True)
def norm_alone(t, norm, dtype, width):
    weights = weights_for(t, norm, width, dtype)
    for rows in t.counts(3, 1, 20 if width < 1000 else 2, 0):
        x = t.random(rows, width, dtype=dtype) + 3
        t.check(t(f"{norm}_norm", x, *weights), normed(x, weights) if width else x, dtype)


@case(dtype=F16, width=45)
def norm_of_a_slice(t, dtype, width):
    weights = weights_for(t, "layer", width, dtype)
    for tokens in t.counts(3, 7):
        x = t.random(tokens, 8, width, dtype=dtype)[:, 1:4]
        t.check(t("layer_norm", x, *weights), normed(x, weights), dtype)


@case(norm="rms", dtype=F16, kept=F16, width=2048)
@case(norm="layer", dtype=BF16, kept=F32, width=77)
def norm_with_a_residual(t, norm, dtype, kept, width):
    weights = weights_for(t, norm, width, dtype)
    for rows in t.counts(5, 1, 0):
        x, residual = t.random(rows, width, dtype=dtype), t.random(rows, width + 8, dtype=kept)[:, 8:]
        result, total = t(f"add_{norm}_norm", x, residual, *weights)
        t.check(result, normed(x.double() + residual, weights), dtype)
        t.check(total, (x.float() + residual).to(kept), tolerance=0)


@case(norm="rms", dtype=torch.int8, width=1536, adds=True)
@case(norm="rms", dtype=FP8, width=131, adds=False)
@case(norm="layer", dtype=FP8, width=128, adds=True)
@case(norm="layer", dtype=torch.int8, width=1, adds=False)
def norm_quantized(t, norm, dtype, width, adds):
    weights = weights_for(t, norm, width, F16)
    for rows in t.counts(19, 1, 0):
        x, residual = t.random(rows, width, dtype=F16), t.random(rows, width, dtype=F16) * adds
        x[2:3] = residual[2:3] = 0
        codes, scale, *rest = t(f"quantized_{norm}_norm", x, *weights, dtype=dtype, residual=residual if adds else None)
        exact = normed(x.double() + residual, weights)
        t.check(scale, exact.abs().amax(1, keepdim=True) / (448 if dtype == FP8 else 127), F32)
        steps = exact / scale
        half_step = (steps.abs() / 16).clamp(min=2**-10) if dtype == FP8 else 0.5
        assert (codes.dtype, codes.shape, len(rest)) == (dtype, x.shape, adds)
        assert ((codes.double() - steps).abs() <= half_step + 1e-3).all()
        for total in rest:
            t.check(total, x + residual, tolerance=0)


@case(norm="rms", dtype=F16, width=128)
@case(norm="layer", dtype=F32, width=1101)
def norm_gradients(t, norm, dtype, width):
    weights = weights_for(t, norm, width, dtype)
    for rows in t.counts(3, 1, 131 if width < 1000 else 2):
        x, gradient = t.random(rows, width, dtype=dtype) + 1, t.random(rows, width, dtype=dtype)
        exact = [tensor.double().requires_grad_() for tensor in (x, *weights)]
        expected = torch.autograd.grad(normed(exact[0], exact[1:]), exact, gradient.double())
        # Autograd has no tensors on most of these devices, so the backward pass is called as it would be.
        moved = [t.to_device(tensor) for tensor in (x, *weights, gradient)]
        call = t.package.ops._gradients.Call(moved[:-1], [1e-6 if norm == "rms" else 1e-5], [], moved[-1:], [True] * 3)
        found = t.package.ops._gradients.BACKWARDS[f"{norm}_norm"](call)
        for index, each in enumerate(expected):
            t.check(t.to_host(found[index]), each, F32 if index else dtype)
