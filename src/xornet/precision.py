"""Ranges of whole numbers, and the precisions that name those of weights and activations."""

from typing import NamedTuple, Self

from xornet.errors import SettingError

CHOICES = (
    "float, binary-weight, xnor, ternary, int8, "
    "or wNaM with N-bit weights and M-bit activations, each from 1 to 8"
)
_MOST_CLIPPED_BITS = 5


class Span(NamedTuple):
    """Whole numbers from `low` to `high`: all of them or, with a `step` of 2, every other one."""

    low: int
    high: int
    step: int = 1

    @classmethod
    def signed(cls, bits: int) -> "Span":
        return SIGNS if bits == 1 else cls(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)

    @classmethod
    def unsigned(cls, bits: int) -> Self:
        return cls(0, 2**bits - 1)

    @property
    def largest(self) -> int:
        """In size."""
        return max(-self.low, self.high)

    @property
    def bits(self) -> int:
        return max(((self.high - self.low) // self.step).bit_length(), 1)

    @property
    def fits_byte(self) -> bool:
        """Whether each number's distance from `low` does."""
        return self.high - self.low < 256 and self.largest < 2**16


SIGNS, TERNARY = Span(-1, 1, 2), Span(-1, 1)


def step_in_mean_sizes(grid: Span) -> float:
    """A filter's step is at most this times its mean |W|, or else just reaches its largest weight.

    Coarse grids lose less by clipping the largest few. These steps are about the best for normal
    weights, and the ternary one is that of Li and Liu (2016).
    """
    if grid == TERNARY:
        return 1.4
    return grid.bits / 2 ** (grid.bits - 1) if grid.bits <= _MOST_CLIPPED_BITS else 2.0**20


class Precision(NamedTuple):
    """None stands for reals."""

    weights: Span | None
    activation_bits: int | None

    @classmethod
    def named(cls, name: object) -> "Precision":
        if not isinstance(name, str) or name not in PRECISIONS:
            raise SettingError(f"precision must be one of {CHOICES}; not {name!r}.")
        return PRECISIONS[name]

    @property
    def has_signs(self) -> bool:
        """Whether a sign takes the place of each hidden activation."""
        return self.activation_bits == 1

    @property
    def has_integers(self) -> bool:
        """Whether its products are of whole numbers, and not only of signs or reals."""
        return self.activation_bits is not None and self != PRECISIONS["xnor"]


PRECISIONS = {
    "float": Precision(None, None),
    "binary-weight": Precision(SIGNS, None),
    "xnor": Precision(SIGNS, 1),
    "ternary": Precision(TERNARY, 8),
    "int8": Precision(Span.signed(8), 8),
    **{f"w{n}a{m}": Precision(Span.signed(n), m) for n in range(1, 9) for m in range(1, 9)},
}
