"""Image files, and folders with one sub-folder of them for each class."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from xornet.data.dataset import IMAGE_SUFFIXES, Dataset, check_bytes
from xornet.errors import DataError
from xornet.graph.layers import Array, Size

_FORMATS = ["PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF"]
_TEST_NAMES = ("test", "testing", "val", "valid", "validation")
_GREY_MODES = {"1", "L", "LA", "I", "I;16", "I;16B"}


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


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(
            f"Cannot read the image {path}: {getattr(error, 'strerror', None) or error}"
        ) from error


def read_images(paths: Sequence[Path], shape: Size) -> Array:
    """Upright, on white if transparent, scaled to cover `shape` and cropped to its middle."""
    check_bytes(f"A set of {len(paths):,} images of {shape}", len(paths) * math.prod(shape))
    mode = "L" if shape[2:] in ((), (1,)) else "RGB"
    if len(shape) not in (2, 3) or shape[2:] not in ((), (1,), (3,)):
        raise DataError(
            f"The model takes inputs of shape {shape}, which are not grey or colour images."
        )
    images = np.empty((len(paths), *shape), np.uint8)
    for target, path in zip(images, paths, strict=True):
        with _opened(path) as image:
            # A JPEG can be decoded at a fraction of its size, in a fraction of the time.
            image.draft(None, (4 * max(shape[:2]),) * 2)
            picture = ImageOps.exif_transpose(image)
            if picture.mode.startswith("I"):
                picture = Image.fromarray(
                    np.round(np.asarray(picture) / 257).clip(0, 255).astype(np.uint8)
                )
            if picture.has_transparency_data:
                picture = Image.alpha_composite(
                    Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")
                )
            target[...] = np.asarray(
                ImageOps.fit(picture.convert(mode), (shape[1], shape[0]))
            ).reshape(shape)
    return images


def natural_shape(paths: Sequence[Path], side: int, is_fixed: bool) -> Size:
    """The images' own size if they share one of at most twice `side`; grey if they all are."""
    sizes, is_grey = set(), True
    for path in paths:
        with _opened(path) as image:
            sizes.add(image.size[::-1])
            is_grey &= image.mode in _GREY_MODES
    size = sizes.pop() if len(sizes) == 1 and not is_fixed else (side, side)
    return (size if max(size) <= 2 * side else (side, side)) + (() if is_grey else (3,))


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
    folder: Path, shape: Size | None, side: int = 32, is_fixed: bool = False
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
    test, is_training = None, not shape
    shape = shape or natural_shape(paths, side, is_fixed)
    if is_training:
        labelled = (split for split in map(_by_class, tests) if split[1] is not None)
        test = next(
            (Dataset(str(folder), read_images(found, shape), y) for found, y in labelled), None
        )
    return Dataset(
        str(folder), read_images(paths, shape), classes, test, row_names=tuple(map(str, paths))
    )
