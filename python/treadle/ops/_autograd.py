"""Makes a call part of PyTorch's autograd. It is imported only once a tensor wants a gradient."""

from typing import Any

import torch

from treadle._core import Operator
from treadle._errors import ArgumentError, Error
from treadle.ops._gradients import BACKWARDS, READS_RESULTS, Call


class Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, operator: Operator, options: tuple[object, ...], *tensors: Any) -> Any:
        result = operator.run(tensors, options)
        context.operator, context.options = operator, options
        if operator.name in BACKWARDS:
            results = result if isinstance(result, tuple) else (result,)
            context.save_for_backward(*tensors, *(results if operator.name in READS_RESULTS else ()))
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *gradients: Any) -> Any:
        if context.operator.name not in BACKWARDS:
            raise Error(f"treadle.ops.{context.operator.name} has no backward pass; call it under torch.no_grad()")
        wanted = context.needs_input_grad[2:]
        saved = context.saved_tensors
        call = Call(saved[: len(wanted)], context.options, saved[len(wanted) :], gradients, wanted)
        found = tuple(BACKWARDS[context.operator.name](call))
        return None, None, *found, *[None] * (len(wanted) - len(found))


def apply(operator: Operator, tensors: tuple[Any, ...], options: tuple[object, ...]) -> Any:
    if not torch.is_grad_enabled():
        return operator.run(tensors, options)
    if any(tensor is not None and written for tensor, written in zip(tensors, operator.written, strict=True)):
        raise ArgumentError(f"{operator.name}: autograd cannot follow a write to a given tensor; use torch.no_grad()")
    if not all(tensor is None or isinstance(tensor, torch.Tensor) for tensor in tensors):
        raise ArgumentError(f"{operator.name}: autograd needs PyTorch's tensors throughout; use torch.no_grad()")
    return Function.apply(operator, options, *tensors)  # type: ignore[no-untyped-call]
