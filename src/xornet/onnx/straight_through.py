"""The straight-through estimator, sign(x) − f(x) + f(x), which exporters write out in full.

In floats the two copies of f(x) leave behind only their own rounding error. For a sign of ±1 that
is at most one last digit until |f(x)| passes 2²⁴, so the sum is taken to be the sign in a graph with
binary weights, whose packing depends on that. Any other sum is computed as it is written.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from xornet.graph.layers import Affine, Divide, PerChannel
from xornet.graph.structure import Pairwise, Rearrangement
from xornet.onnx.values import Refused, Value

_MOST_TERMS = 16
_MOST_VALUES = 256
_LARGE = 256
"""An f with a constant beyond this is no smoothed sign, and could swamp the sign at any x."""


def add_up(total: Value, first: Value, second: Value, sign: int) -> Value:
    """`total` is `first` + `sign` × `second`: that with its terms noted, or the sign that is left."""
    terms = Counter(first.terms or {first: 1})
    for value, count in (second.terms or {second: 1}).items():
        terms[value] += sign * count
    left = [value for value, count in terms.items() if count]
    if len(left) == 1:
        (step,) = left
        is_step = step.is_step and terms[step] == 1 and step.size == total.size
        if is_step and all(_is_smoothing(term, step) for term in terms):
            parts = _elementwise_ancestors(total, set())
            if any(isinstance(part.layer, Refused) for part in parts):
                return step
            return replace(step, as_written=total)
    return replace(total, terms=terms if len(terms) <= _MOST_TERMS else None)


def _is_smoothing(term: Value, step: Value) -> bool:
    """Whether a term is a tame elementwise function of what the step is a function of."""
    sources = _elementwise_ancestors(step, set())
    own = _elementwise_ancestors(term, sources)
    return len(own) < _MOST_VALUES and all(map(_is_tame, own))


def _elementwise_ancestors(value: Value, known: set[Value]) -> set[Value]:
    found, pending = set[Value](), [value]
    while pending and len(found) < _MOST_VALUES:
        value = pending.pop()
        if value not in found and value not in known:
            found.add(value)
            if _is_elementwise(value):
                pending += value.inputs
    return found


def _is_elementwise(value: Value) -> bool:
    return isinstance(value.layer, PerChannel | Pairwise | Rearrangement | Refused)


def _is_tame(value: Value) -> bool:
    layer = value.layer
    if isinstance(layer, Affine):
        return bool(np.abs([layer.scale, layer.shift]).max() <= _LARGE)
    if isinstance(layer, Divide):
        return bool(np.abs(layer.divisor).min() >= 1 / _LARGE)
    return _is_elementwise(value) and getattr(layer, "name", "") != "exp"
