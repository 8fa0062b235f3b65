"""Finding the weights that are whole multiples of one step for each filter, however a file made them."""

import numpy as np

from xornet.graph.layers import Array

_MOST_ROUNDING = 2e-5
_MOST_MULTIPLE = 255
"""That of an 8-bit weight with a zero point. Larger ones are found only if the step is a power of two."""
_LEAST_TERMS = 3
_SAMPLE = 16


def _tolerance(terms: int) -> float:
    """A float32 sum of n products may be off as if its weights were, by n × 2⁻²⁴ of their size."""
    return min(terms * 2.0**-24, _MOST_ROUNDING)


def is_binary(sizes: Array) -> bool:
    """Whether each row's sizes are equal, but for errors that a straight-through sum leaves."""
    terms, least, most = sizes.shape[1], sizes.min(axis=1), sizes.max(axis=1)
    if terms == 1:
        return bool((most == 1).all())
    return bool((most - least <= _tolerance(terms) * most).all())


def find_steps(weights: Array) -> Array | None:
    """From a row of weights for each filter: the step of each filter, if every one has a step."""
    sizes, (filters, terms) = np.abs(weights), weights.shape
    if not np.isfinite(sizes).all() or not sizes.any():
        return None
    own = _largest_steps(sizes, _tolerance(terms)) if terms >= _LEAST_TERMS else None
    if own is None:
        return _power_of_two_steps(weights)
    # A step that all share is the file's own, and is stored once.
    shared = _largest_steps(own[None], _tolerance(terms))
    if shared is not None and _are_multiples(sizes, shared, _tolerance(terms)).all():
        most_shared, most_own = sizes.max() / shared[0], (sizes.max(axis=1) / own).max()
        if round(most_shared).bit_length() <= round(most_own).bit_length():
            return np.full(filters, sizes.max() / round(most_shared), sizes.dtype)
    return own.astype(sizes.dtype)


def _are_multiples(sizes: Array, steps: Array, tolerance: float) -> Array:
    ratios = sizes / steps[..., None]
    return np.asarray((np.abs(ratios - np.round(ratios)) <= tolerance * ratios).all(axis=-1))


def _largest_steps(sizes: Array, tolerance: float) -> Array | None:
    largest, steps = sizes.max(axis=1).astype(float), np.zeros(len(sizes))
    pending = np.flatnonzero(largest)
    # Real weights are the usual case, and one filter's first few show that at once.
    multiples = np.arange(1, _MOST_MULTIPLE + 1)
    if not _are_multiples(
        sizes[pending[0], :_SAMPLE], largest[pending[0]] / multiples, tolerance
    ).any():
        return None
    for multiple in multiples:
        tried = largest[pending] / multiple
        fits = _are_multiples(sizes[pending, :_SAMPLE], tried, tolerance)
        fits[fits] = _are_multiples(sizes[pending[fits]], tried[fits], tolerance)
        steps[pending[fits]], pending = tried[fits], pending[~fits]
        if not len(pending):
            return np.where(largest > 0, steps, steps.max())
    return None


def _power_of_two_steps(weights: Array) -> Array | None:
    """For fixed-point weights of up to 16 bits."""
    finest = 2.0 ** (np.frexp(np.abs(weights).max())[1] - 16)
    if finest < np.finfo(np.float32).tiny or (weights[0] % finest).any():
        return None
    numbers = weights / finest
    if (numbers != np.round(numbers)).any():
        return None
    set_bits = int(np.bitwise_or.reduce(numbers.astype(np.int32), axis=None))
    step = finest * (set_bits & -set_bits)
    fits = weights.min() / step >= -(2**15) and weights.max() / step < 2**15
    return np.full(len(weights), step, weights.dtype) if fits else None
