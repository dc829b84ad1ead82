import torch.nn.functional as functional

from op_cases.trial import BF16, F16, F32, case


@case(dtype=F32, width=301)
@case(dtype=F16, width=1)
@case(dtype=BF16, width=256)
def rms_norm(t, dtype, width):
    weight = t.random(width, dtype=dtype)
    for rows in t.counts(3, 1, 20, 0):
        x = t.random(rows, width, dtype=dtype)
        t.check(t("rms_norm", x, weight), functional.rms_norm(x.double(), [width], weight.double(), 1e-6), dtype)


@case(dtype=F16, width=45)
def layer_norm_of_a_slice(t, dtype, width):
    weight, bias = t.random(width, dtype=dtype), t.random(width, dtype=dtype)
    for tokens in t.counts(3, 7):
        x = t.random(tokens, 8, width, dtype=dtype)[:, 1:4]
        expected = functional.layer_norm(x.double(), [width], weight.double(), bias.double())
        t.check(t("layer_norm", x, weight, bias), expected, dtype)
