"""What a row of the table works with: random tensors, a call on the device, and a comparison."""

import ctypes
import mmap
from typing import NamedTuple

import torch

F32, F16, BF16, FP8 = torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn
# Of the largest expected value.
TOLERANCES = {F32: 2e-5, F16: 2e-3, BF16: 1.6e-2}


class Case(NamedTuple):
    function: object
    settings: dict
    slow: bool


CASES = {}


def case(slow=False, **settings):
    """Adds a row that calls the function with a Trial and these settings. Several may be stacked."""

    def add(function):
        words = [f"{name}={value}".replace("torch.", "").replace(" ", "") for name, value in settings.items()]
        CASES["-".join([function.__name__, *words])] = Case(function, settings, slow)
        return function

    return add


def span_of(tensor):
    return 1 + sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))


def copy_into(memory, tensor):
    """`memory` is bytes that start as the tensor's first element is aligned. The copy has the same strides."""
    flat = memory.view(tensor.dtype)
    flat.copy_(tensor.as_strided([span_of(tensor)], [1]))
    return flat.as_strided(tensor.shape, tensor.stride())


def fenced(tensor):
    """A copy that ends at a page which cannot be touched, so that a kernel which reads past it dies."""
    size, lead = span_of(tensor) * tensor.itemsize, tensor.data_ptr() % 16
    end = -(-(size + 16) // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = torch.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), dtype=torch.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.data_ptr() + end), mmap.PAGESIZE, 0) == 0
    start = (end - size - lead) // 16 * 16 + lead
    return copy_into(memory[start : start + size], tensor)


class Trial:
    def __init__(self, package, device):
        self.package, self.device = package, device
        self.generator = torch.Generator().manual_seed(0)
        self.comparisons = 0

    def random(self, *shape, dtype=F32, size=1.0):
        return (torch.randn(shape, generator=self.generator) * size).to(dtype)

    def integers(self, low, high, *shape, dtype=torch.int32):
        return torch.randint(low, high, shape, generator=self.generator, dtype=dtype)

    def to_device(self, tensor):
        if not isinstance(tensor, torch.Tensor):
            return tensor
        if self.device == "cpu":
            return fenced(tensor) if tensor.numel() else tensor
        if self.device != "cuda":
            return self.package.tensor(tensor, self.device)
        if not tensor.numel():
            return tensor.cuda()
        size, lead = span_of(tensor) * tensor.itemsize, tensor.data_ptr() % 16
        return copy_into(torch.empty(lead + size, dtype=torch.uint8, device="cuda")[lead:], tensor)

    def to_host(self, result):
        if isinstance(result, tuple):
            return tuple(map(self.to_host, result))
        return None if result is None else torch.from_dlpack(result.to("cpu"))

    def __call__(self, name, *arguments, **options):
        """Calls the operator on copies of the tensors. What it writes to them is copied back."""
        given = [*arguments, *options.values()]
        moved = [self.to_device(value) for value in given]
        named = dict(zip(options, moved[len(arguments) :], strict=True))
        result = getattr(self.package.ops, name)(*moved[: len(arguments)], **named)
        for tensor, copy in zip(given, moved, strict=True):
            if isinstance(tensor, torch.Tensor) and 0 not in tensor.stride():
                tensor.copy_(self.to_host(copy))
        return self.to_host(result)

    def check(self, found, expected, dtype=None, tolerance=None):
        """`expected` is exact, and `dtype` is what the result must be, if not the same."""
        dtype = dtype or expected.dtype
        assert (found.shape, found.dtype) == (expected.shape, dtype)
        self.comparisons += 1
        if expected.numel():
            largest = expected.double().nan_to_num(0, 0, 0).abs().max().item()
            limit = TOLERANCES.get(dtype, 0) if tolerance is None else tolerance
            torch.testing.assert_close(found.double(), expected.double(), rtol=0, atol=limit * largest, equal_nan=True)

    def counts(self, *counts):
        """For a loop over token counts, of which only the first may compile anything. Zero goes last."""
        yield counts[0]
        compiled = self.package._core.compiled_operators()
        for count in counts[1:]:
            yield count
            assert count == 0 or self.package._core.compiled_operators() == compiled, f"a count of {count} recompiled"
