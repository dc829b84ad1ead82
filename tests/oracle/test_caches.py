"""The 8-bit caches against transformers, whose cache is made to round in the same way."""

import dataclasses

import pytest
import torch
import transformers
from causal_models import CausalModel
from llamas import generate, random_prompt, relative_error, run_error
from test_experts import ALIGNED, with_fixed_choice
from test_families import model_of

# A value beside a tie may round the other way, so rows are not exact. Most are close to it.
CLOSE = 2e-3
LENGTH = 45
SLOW = pytest.mark.slow


def through(kind, values):
    scale = values.abs().amax(-1, keepdim=True) / (448 if kind == "fp8" else 127)
    return ((values / scale).to(torch.float8_e4m3fn).float() if kind == "fp8" else (values / scale).round()) * scale


class RoundingCache(transformers.DynamicCache):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind

    def update(self, keys, values, *args, **kwargs):
        if keys.shape == values.shape:
            return super().update(through(self.kind, keys), through(self.kind, values), *args, **kwargs)
        # A latent and a rotated key, which have one scale.
        both = through(self.kind, torch.cat([keys, values], -1))
        return super().update(*both.split([keys.shape[-1], values.shape[-1]], -1), *args, **kwargs)


@dataclasses.dataclass(frozen=True)
class WithCache(CausalModel):
    kind: str

    def logits(self, ids):
        with torch.no_grad():
            return self.module(torch.tensor([list(ids)]), past_key_values=RoundingCache(self.kind)).logits[0].numpy()


@pytest.mark.parametrize(
    ("family", "kind"),
    [
        ("qwen3", "fp8"),
        ("deepseek_v3", "int8"),
        pytest.param("gemma2", "int8", marks=SLOW),
        pytest.param("deepseek_v3", "fp8", marks=SLOW),
    ],
)
def test_a_cache_rounds_as_pytorch_does(treadle, device, tmp_path, family, kind, request):
    if device != "cpu" and family != "qwen3" and not request.config.getoption("--full"):
        pytest.skip("slow: run with --full")
    model = with_fixed_choice(model_of(family)).write_folder(tmp_path)
    prompt = random_prompt(model, LENGTH)
    tokens, logits = generate(
        treadle, tmp_path, prompt, "--quantization", "f32", "--kv-cache", kind, "--device", device
    )
    rounded, plain = (
        relative_error(logits, reference.logits(prompt + tokens[:-1])[LENGTH - 1 :])
        for reference in [WithCache(model.config, model.module, kind), model]
    )
    assert rounded < min(CLOSE, plain / 3)


@SLOW
@pytest.mark.parametrize(("gpu", "kind"), [("gfx1100", "int8"), ("gfx942", "fp8")])
def test_emulated_amd_code_reads_them_too(treadle, emulating, tmp_path, gpu, kind):
    model = model_of("mistral", sizes=ALIGNED["sizes"], head_dim=32).write_folder(tmp_path).rounded("f16")
    flags = ["--quantization", "f16", "--kv-cache", kind, "--device", "rocm"]
    reference = WithCache(model.config, model.module, kind)
    assert run_error(treadle, tmp_path, reference, *flags, length=LENGTH, env=emulating(gpu)) < 2e-2
