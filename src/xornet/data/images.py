"""Image files, and folders with one sub-folder of them for each class."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ImageOps

from xornet.data.dataset import IMAGE_SUFFIXES, Dataset, check_bytes
from xornet.data.pixels import Measured, is_grey, opened, read_pixels
from xornet.errors import DataError
from xornet.graph.layers import Array, Size

_TEST_NAMES = ("test", "testing", "val", "valid", "validation")
_LEAST_LEVELS = 64
_OVERSHOOT = 0.1
"""Of the range from black to white: filters leave values a little outside it."""


def _is_visible(path: Path) -> bool:
    return not path.name.startswith((".", "__MACOSX"))


def find_images(folder: Path) -> list[Path]:
    found = []
    for path in sorted(filter(_is_visible, folder.iterdir())):
        if path.is_dir():
            found += [] if folder.resolve().is_relative_to(path.resolve()) else find_images(path)
        elif path.suffix.lower() in IMAGE_SUFFIXES:
            found.append(path)
        elif path.suffix.lower() in (".heic", ".heif"):
            raise DataError(f"Cannot read {path}: convert HEIC images to JPEG or PNG first.")
    return found


def read_images(paths: Sequence[Path], shape: Size) -> Array:
    """As bytes: upright, on white if transparent, scaled to cover `shape` and cropped."""
    return _read_set(paths, shape, as_bytes=True)[0]


def read_files(names: tuple[str, ...], shape: Size, as_bytes: bool = True) -> Dataset:
    x, has_byte_range = _read_set([Path(name) for name in names], shape, as_bytes)
    return Dataset(names[0], x, None, row_names=names, has_byte_range=has_byte_range)


def _read_set(paths: Sequence[Path], shape: Size, as_bytes: bool) -> tuple[Array, bool]:
    """The pixels, and whether they run from 0 for black to 255 for white.

    Unless they must come `as_bytes`, a set of only measurements keeps its values, which no other
    image can then affect, and 16-bit images of low contrast keep their fractions.
    """
    name, count = f"A set of {len(paths):,} images of {shape}", len(paths) * math.prod(shape)
    check_bytes(name, count)
    if len(shape) not in (2, 3) or shape[2:] not in ((), (1,), (3,)):
        raise DataError(
            f"The model takes inputs of shape {shape}, which are not grey or colour images."
        )
    images: Array = np.empty((len(paths), *shape), np.uint8)
    measured: dict[int, Measured] = {}
    for at, path in enumerate(paths):
        pixels, values = read_pixels(path, shape)
        if pixels.dtype != np.uint8 and images.dtype == np.uint8:
            check_bytes(name, count * pixels.itemsize)
            images = images.astype(np.float32)
        images[at] = pixels
        if values:
            measured[at] = values
    if len(measured) == len(paths) and not as_bytes:
        return images, False
    for is_float in {file.is_float for file in measured.values()}:
        files = {at: file for at, file in measured.items() if file.is_float == is_float}
        factor = 255 / _white(list(files.values()))
        for at in files:
            images[at] = (images[at] * factor).clip(0, 255)
    if images.dtype != np.uint8 and (as_bytes or np.ptp(images) >= _LEAST_LEVELS):
        images = images.round(out=images).astype(np.uint8)
    return images, True


def _white(files: list[Measured]) -> float:
    """The one value that is white in all these files, if their range is a usual one."""
    darkest, brightest = min(files, key=lambda f: f.low), max(files, key=lambda f: f.high)
    low, high, are_whole = darkest.low, brightest.high, all(file.are_whole for file in files)
    for white in 1, 255, 2**16 - 1, 2**31 - 1, 2**32 - 1:
        is_within = -_OVERSHOOT * white <= low and high <= (1 + _OVERSHOOT) * white
        # Values far below white are more likely on another scale, such as 12 bits, than dark.
        if is_within and (high > white / 8 or white == 1 or (white == 255 and are_whole)):
            return white
    raise DataError(
        f"The pixels of {(darkest if low < 0 else brightest).path} and files like it run from "
        f"{low:g} to {high:g}, which does not tell what is black and what is white. "
        "Scale them all to 0–1, or save them with 8 or 16 bits."
    )


def natural_shape(paths: Sequence[Path], side: int, is_fixed: bool) -> Size:
    """The upright images' own size if they share one of at most twice `side`; grey if all are."""
    sizes, are_grey = set(), True
    for path in paths:
        with opened(path) as image:
            are_grey &= is_grey(image)
            # Turning an image decodes it, so that is done only where it can matter.
            matters = not is_fixed and min(image.size) < max(image.size) <= 2 * side
            sizes.add((ImageOps.exif_transpose(image) if matters else image).size[::-1])
    size = sizes.pop() if len(sizes) == 1 and not is_fixed else (side, side)
    return (size if max(size) <= 2 * side else (side, side)) + (() if are_grey else (3,))


def _by_class(folder: Path) -> tuple[list[Path], Array | None]:
    paths = find_images(folder)
    classes = [path.relative_to(folder).parts[0] for path in paths if path.parent != folder]
    if not paths:
        raise DataError(
            f"{folder} holds neither IDX files, such as train-images-idx3-ubyte, nor images."
        )
    if classes and len(classes) < len(paths):
        loose = next(path for path in paths if path.parent == folder)
        raise DataError(
            f"{loose} has no class: move it into one of the sub-folders, or out of {folder}."
        )
    return paths, np.array(classes) if classes else None


def read_folder(
    folder: Path, shape: Size | None, side: int = 32, is_fixed: bool = False, as_bytes: bool = True
) -> Dataset:
    """With a model's `shape`, the test images. Without, those to train on, with any test images."""
    parts = {path.name.lower(): path for path in folder.iterdir() if path.is_dir()}
    training = parts.get("train") or parts.get("training")
    # A folder named train is a split only if it has folders of its own: trains can be a class.
    if not (training and any(path.is_dir() and _is_visible(path) for path in training.iterdir())):
        training, parts = folder, {}
    tests = [parts[name] for name in _TEST_NAMES if name in parts]
    paths, classes = _by_class(tests[0] if shape and tests else training)
    if classes is None and not shape:
        raise DataError(
            f"To train on {folder}, put each class's images into a sub-folder of its own."
        )
    labelled = (split for split in map(_by_class, () if shape else tests) if split[1] is not None)
    test_paths, test_classes = next(labelled, ([], None))
    # Training and test images are read as one set, so that they get one scale.
    shape = shape or natural_shape(paths, side, is_fixed)
    x, has_byte_range = _read_set([*paths, *test_paths], shape, as_bytes)
    test = Dataset(str(folder), x[len(paths) :], test_classes) if test_paths else None
    names = tuple(map(str, paths))
    return Dataset(
        str(folder), x[: len(paths)], classes, test, row_names=names, has_byte_range=has_byte_range
    )
