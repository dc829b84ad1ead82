from collections.abc import Sequence
from typing import Any

from treadle._core import Operator
from treadle._errors import Error
from treadle.ops._gradients import Call, backward_of

__all__ = ["rope", "softmax"]

_softmax = Operator("softmax")
_softmax_gradient = Operator("softmax_gradient")
_rope = Operator("rope")
_rope_with_positions = Operator("rope with positions")


def softmax(x: Any, *, out: Any = None) -> Any:
    """Over the last dimension of x."""
    return _softmax((x, out), ())


def rope(
    x: Any,
    cos: Any,
    sin: Any,
    positions: Any = None,
    interleaved: bool = False,
    inverse: bool = False,
    *,
    out: Any = None,
) -> Any:
    """Rotates the first pairs of each head of x [batch, tokens, heads, dim]; cos and sin are [positions, pairs].

    With `positions` [...], x is [..., heads, dim]. Element i pairs with i + pairs, or with its neighbour if
    `interleaved`. The `inverse` rotation is the backward pass.
    """
    operator = _rope if positions is None else _rope_with_positions
    return operator((x, cos, sin, positions, out), (interleaved, inverse))


@backward_of("softmax")
def _softmax_backward(call: Call) -> Sequence[Any]:
    return [_softmax_gradient.run((call.results[0], call.gradients[0], None), ())]


@backward_of(_rope.name, reads_results=False)
@backward_of(_rope_with_positions.name, reads_results=False)
def _rope_backward(call: Call) -> Sequence[Any]:
    if any(call.wanted[1:]):
        raise Error("treadle.ops.rope has no gradient for cos and sin; detach them")
    interleaved, inverse = call.options
    return [rope(call.gradients[0], call.tensors[1], call.tensors[2], call.tensors[3], interleaved, not inverse)]
