"""Rows and targets from one source."""

from dataclasses import dataclass
from typing import NamedTuple

from xornet.errors import DataError
from xornet.graph.interface import Column
from xornet.graph.layers import Array, Size

IMAGE_SUFFIXES = {
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".bmp",
    ".gif",
    ".webp",
    ".tif",
    ".tiff",
    ".pgm",
    ".ppm",
    ".avif",
}
MOST_BYTES = 16 * 2**30
"""In one file, after decompression."""


class Hints(NamedTuple):
    """What a table's file cannot always say of itself."""

    encoding: str | None = None
    sheet: str | None = None
    dates: str | None = None
    """"dmy" or "mdy"."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """The arrays of a source that is no table, with the names and test rows that it gives."""

    name: str
    x: Array
    """Rows of any shape. More than one axis in a row makes it an image."""
    y: Array | None
    test: "Dataset | None" = None
    """Rows that the source itself sets aside for testing."""
    is_truth_table: bool = False
    input_names: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()
    row_names: tuple[str, ...] = ()
    """For image files, their paths."""
    cares: Array | None = None
    """For a truth table with don't-cares: which of the targets count."""
    columns: tuple[Column, ...] = ()
    """For a truth table in a file with no header: where its inputs and outputs stand."""
    has_byte_range: bool = False
    """For image files: whether 0 is black and 255 white, even if `x` has fractions."""

    def __post_init__(self) -> None:
        if self.x.ndim == 0 or self.x.size == 0:
            raise DataError(f"{self.name} has no rows.")
        if self.y is not None and (
            self.y.shape[:1] != self.x.shape[:1] or self.y.ndim > 2 or not self.y.size
        ):
            raise DataError(
                f"{self.name} has inputs of shape {self.x.shape} but targets of shape {self.y.shape}."
            )
        if self.test and self.test.x.shape[1:] != self.x.shape[1:]:
            shapes = f"{self.x.shape[1:]} and {self.test.x.shape[1:]}"
            raise DataError(
                f"The training and test rows of {self.name} have different shapes: {shapes}."
            )

    @property
    def image_shape(self) -> Size:
        return self.x.shape[1:] if self.x.ndim > 2 else ()

    def in_order_of(self, names: tuple[str, ...]) -> Array:
        """`x`, with its columns in the order of these names if they are its own."""
        if names and len(names) == len(set(names)) and sorted(names) == sorted(self.input_names):
            return self.x[:, [self.input_names.index(name) for name in names]]
        return self.x

    @property
    def targets(self) -> Array:
        if self.y is None:
            raise DataError(
                f"{self.name} has no targets: an array named y, or sub-folders of images by class."
            )
        return self.y[:, 0] if self.y.shape[1:] == (1,) else self.y


def check_bytes(name: object, count: int, most: int = MOST_BYTES) -> None:
    if count > most:
        raise DataError(
            f"{name} holds {count >> 20:,} MiB or more; the limit is {most >> 20:,} MiB."
        )
