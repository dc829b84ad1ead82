from collections.abc import Sequence
from typing import Any

from treadle._errors import ArgumentError


def outputs(operator: str, out: Sequence[Any] | None, count: int) -> Sequence[Any]:
    """The `out` of an operator with several results. Those that are None are made."""
    if out is None:
        return (None,) * count
    if not isinstance(out, tuple | list) or len(out) != count:
        raise ArgumentError(f"{operator}: out must be a tuple of {count} tensors")
    return out
