import torch

from op_cases.trial import BF16, F16, F32, case


@case(dtype=F32, width=301)
@case(dtype=F16, width=4096)
@case(dtype=BF16, width=1)
@case(dtype=F32, width=0)
@case(dtype=F32, width=151937, slow=True)
def softmax(t, dtype, width):
    for rows in t.counts(5, 1, 0):
        x = t.random(rows, width + 16, dtype=dtype, size=4)[:, 16:]
        x[:1, 1::2] = x[1:2] = x[2:3, :-1] = -torch.inf
        x[3:4] += 1000
        t.check(t("softmax", x), x.double().softmax(-1), dtype, 1e-4 if width > 10**5 else None)


@case(slow=True)
def softmax_of_very_many_rows(t):
    x = t.random(70001, 3)
    t.check(t("softmax", x), x.double().softmax(-1), F32)


def rotated(x, angles, interleaved):
    """By complex multiplication. `angles` has a last dimension of pairs, in place of heads and elements."""
    pairs = angles.shape[-1]
    places = (
        (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)) if interleaved else (slice(pairs), slice(pairs, 2 * pairs))
    )
    turned = torch.complex(*(x[..., place].double() for place in places)) * (1j * angles[..., None, :].double()).exp()
    result = x.double().clone()
    result[..., places[0]], result[..., places[1]] = turned.real, turned.imag
    return result


@case(dtype=F16, dim=64, pairs=32, interleaved=False)
@case(dtype=BF16, dim=48, pairs=8, interleaved=True)
@case(dtype=F32, dim=13, pairs=5, interleaved=False)
@case(dtype=F16, dim=7, pairs=3, interleaved=True)
@case(dtype=F32, dim=1, pairs=0, interleaved=False)
def rope(t, dtype, dim, pairs, interleaved):
    for batch, tokens in t.counts((2, 5), (3, 2), (2, 1)):
        x, angles = t.random(batch, tokens, 5, dim, dtype=dtype)[:, :, 1:4], t.random(tokens + 1, pairs, size=3)
        found = t("rope", x, angles.cos(), angles.sin(), interleaved=interleaved)
        t.check(found, rotated(x, angles[:tokens], interleaved), dtype)


@case(dtype=F16, index=torch.int64, interleaved=False, inverse=False)
@case(dtype=F32, index=torch.int32, interleaved=True, inverse=True)
@case(dtype=BF16, index=torch.int32, interleaved=False, inverse=True)
def rope_with_positions(t, dtype, index, interleaved, inverse):
    angles = t.random(11, 8, size=3)
    for tokens in t.counts(9, 1, 0):
        x, positions = t.random(tokens, 3, 24, dtype=dtype), t.integers(0, 11, tokens, dtype=index)
        positions[1:2], positions[2:3] = -5, 2**31 - 1
        found = t("rope", x, angles.cos(), angles.sin(), positions, interleaved, inverse)
        t.check(found, rotated(x, angles[positions.clamp(0, 10)] * (-1 if inverse else 1), interleaved), dtype)
