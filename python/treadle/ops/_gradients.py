"""The backward passes, which each family of operators registers beside its own. Nothing here imports PyTorch."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Call(NamedTuple):
    tensors: Sequence[Any]  # in the order of the operator's parameters
    options: Sequence[Any]
    results: Sequence[Any]
    gradients: Sequence[Any]  # of the results
    wanted: Sequence[bool]  # for each of the tensors


# Gives the gradients of the first tensors, or None for one that is not wanted.
Backward = Callable[[Call], Sequence[Any]]
BACKWARDS: dict[str, Backward] = {}
# The operators whose results are kept for it, and so may not be changed in place.
READS_RESULTS: set[str] = set()


def backward_of(operator: str, reads_results: bool = True) -> Callable[[Backward], Backward]:
    def register(backward: Backward) -> Backward:
        BACKWARDS[operator] = backward
        if reads_results:
            READS_RESULTS.add(operator)
        return backward

    return register
