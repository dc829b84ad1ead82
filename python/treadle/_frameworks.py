"""How tensors are borrowed from, and made for, a framework that lacks DLPack's exchange table for C."""

import sys
from typing import Any, NoReturn

from treadle._errors import ArgumentError

CUDA, ROCM, CUDA_MANAGED = 2, 10, 13


def is_of(tensor: object, module: str, kind: str) -> bool:
    return module in sys.modules and isinstance(tensor, getattr(sys.modules[module], kind))


def type_name(dtype: object) -> str:
    """Of a name, or of PyTorch's or NumPy's object."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def stream(tensor: Any) -> int | None:
    """None if a call must wait for its result."""
    if is_of(tensor, "torch", "Tensor"):
        return int(sys.modules["torch"].cuda.current_stream(tensor.device).cuda_stream)
    if is_of(tensor, "cupy", "ndarray"):
        with tensor.device:
            return int(sys.modules["cupy"].cuda.get_current_stream().ptr)
    return None


def refuse(name: str, cause: BaseException) -> NoReturn:
    reason = str(cause).partition("\n")[0]
    raise ArgumentError(f"{name} cannot be shared: {reason}") from None


def note_write(tensor: Any) -> None:
    """So that autograd notices if it has kept the old values."""
    if is_of(tensor, "torch", "Tensor") and not tensor.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(tensor)


def export(tensor: Any, name: str) -> object:
    if not hasattr(tensor, "__dlpack__"):
        raise TypeError(f"{name} is of the type {type(tensor).__name__}, and must be a tensor with __dlpack__")
    try:
        return _capsule(tensor)
    except (BufferError, RuntimeError, ValueError) as error:
        refuse(name, error)


def _capsule(tensor: Any) -> object:
    if is_of(tensor, "torch", "Tensor"):
        tensor = tensor.detach()
    options: dict[str, Any] = {}
    if tensor.__dlpack_device__()[0] in (CUDA, ROCM, CUDA_MANAGED):
        if stream(tensor) is not None:
            options["stream"] = -1  # we run on the one that it is ready on
        elif hasattr(tensor, "block_until_ready"):
            tensor.block_until_ready()
    try:
        return tensor.__dlpack__(max_version=(1, 1), **options)
    except TypeError:
        return tensor.__dlpack__(**options)


def empty(like: Any, shape: list[int], dtype: str) -> object:
    """None if the framework is unknown, or lacks the type."""
    if is_of(like, "torch", "Tensor"):
        return like.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype))
    if is_of(like, "numpy", "ndarray") and hasattr(sys.modules["numpy"], dtype):
        return sys.modules["numpy"].empty(shape, dtype)
    if is_of(like, "cupy", "ndarray") and hasattr(sys.modules["cupy"], dtype):
        with like.device:
            return sys.modules["cupy"].empty(shape, dtype)
    return None
