"""One image file's pixels: upright, on white, at a given size, and with all their bits."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFile, ImageOps, TiffImagePlugin, UnidentifiedImageError

from xornet.errors import DataError
from xornet.graph.layers import Array, Size

_FORMATS = ["PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF"]
_SIGNED = 2
"""A value of TIFF's SampleFormat."""


class Measured(NamedTuple):
    """The values in a file of floats, or of signed or 32-bit integers, which names no white."""

    path: Path
    is_float: bool
    low: float
    high: float
    are_whole: bool


@contextmanager
def opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        if isinstance(error, UnidentifiedImageError) and path.suffix.lower() in (".tif", ".tiff"):
            cause = (
                "it is damaged, or has floats in colour, floats of 16 or 64 bits, or extra bands. "
                "Save it as 32-bit grey, or as 8- or 16-bit grey or colour."
            )
        raise DataError(f"Cannot read the image {path}: {cause}") from error


def is_grey(image: ImageFile.ImageFile) -> bool:
    return Image.getmodebase(image.mode) == "L" or _raw_mode(image) == "LA;16B"


def read_pixels(path: Path, shape: Size) -> tuple[Array, Measured | None]:
    """Scaled to cover `shape` and cropped to its middle. Files of over 8 bits give float32.

    The pixels run from 0 to 255, unless they are `Measured`: those keep their values.
    """
    with opened(path) as image:
        if not _is_deep(image):
            return _shallow_pixels(image, shape), None
        values, white = _deep_values(image, path)
    if not np.isfinite(values).all():
        raise DataError(
            f"The image {path} has pixels that are NaN or infinite. Replace them with numbers."
        )
    measured = None
    if white is None:
        are_whole = bool((values == values.round()).all())
        measured = Measured(
            path, image.mode == "F", float(values.min()), float(values.max()), are_whole
        )
    else:
        values *= 255 / white
    if values.shape[2] == 3 and shape[2:] != (3,):
        values = values @ np.array([[0.299], [0.587], [0.114]], np.float32)
    planes = [
        # Bicubic scaling overshoots at sharp edges.
        _fitted(Image.fromarray(plane), shape).clip(plane.min(), plane.max())
        for plane in np.moveaxis(values, 2, 0)
    ]
    return np.stack(planes, axis=2) if len(shape) == 3 else planes[0], measured


def _is_deep(image: ImageFile.ImageFile) -> bool:
    """Whether Pillow's own conversion to bytes would clip the file's values or drop their low bits."""
    if image.mode[0] in "IF" or _tag(image, TiffImagePlugin.SAMPLEFORMAT) == _SIGNED:
        return True
    return re.fullmatch(r"(LA|RGB[AX]?);16[BLN]", _raw_mode(image)) is not None


def _fitted(picture: Image.Image, shape: Size) -> Array:
    return np.asarray(ImageOps.fit(picture, (shape[1], shape[0])))


def _shallow_pixels(image: ImageFile.ImageFile, shape: Size) -> Array:
    # Pillow stretches greys of 2 and 4 bits to 8, but not the one that stands for transparent.
    step = {"L;2": 85, "L;4": 17}.get(_raw_mode(image))
    if step and image.info.get("transparency", 255) * step <= 255:
        image.info["transparency"] *= step
    # A JPEG can be decoded at a fraction of its size, in a fraction of the time.
    image.draft(None, (4 * max(shape[:2]),) * 2)
    picture = ImageOps.exif_transpose(image)
    if picture.mode in ("La", "LAB"):
        picture = picture.convert("LA" if picture.mode == "La" else "RGB")
    if picture.has_transparency_data:
        picture = Image.alpha_composite(
            Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")
        )
    return _fitted(picture.convert("RGB" if shape[2:] == (3,) else "L"), shape).reshape(shape)


def _deep_values(image: ImageFile.ImageFile, path: Path) -> tuple[Array, int | None]:
    """(height, width, 1 or 3) float32, and the value of white if the file's type has one."""
    raw_mode = _raw_mode(image)
    white = 4095 if raw_mode == "I;12" else 65535
    if raw_mode == "LA;16B":
        # Pillow has no mode for grey and alpha of 16 bits, but their four bytes fit in RGBA.
        values = np.ascontiguousarray(_decoded(path, "RGBA")).view(">u2")
    elif raw_mode.startswith("RGB"):
        # Pillow keeps a colour's high byte. Told the other byte order, it keeps the low one.
        swapped = raw_mode[:-1] + ("L" if raw_mode.endswith("B") else "B")
        values = _decoded(path, raw_mode).astype(np.uint16) << 8 | _decoded(path, swapped)
    else:
        values = np.atleast_3d(np.asarray(ImageOps.exif_transpose(image)))
    is_negative = _tag(image, TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
    if image.mode in ("F", "L") or (image.mode == "I" and image.format == "TIFF"):
        if is_negative:
            raise ValueError(
                "it has 0 for white, and no value for black. Save it with 0 for black."
            )
        # Pillow reads all 8-bit samples as unsigned, and all 32-bit ones as signed.
        if image.mode == "L":
            values = values.view(np.int8)
        elif image.mode == "I" and _tag(image, TiffImagePlugin.SAMPLEFORMAT) != _SIGNED:
            values = values.view(np.uint32)
        return values.astype(np.float32), None
    values = values.astype(np.float32)
    if is_negative:
        values = white - values
    if values.shape[2] in (2, 4):
        values = white + (values[..., :-1] - white) * (values[..., -1:] / white)
    elif "transparency" in image.info:
        values[(values == image.info["transparency"]).all(axis=2)] = white
    return values, white


def _decoded(path: Path, raw_mode: str) -> Array:
    with Image.open(path, formats=_FORMATS) as image:
        image.tile = [
            tile._replace(
                args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode
            )
            for tile in image.tile
        ]
        return np.asarray(ImageOps.exif_transpose(image))


def _raw_mode(image: ImageFile.ImageFile) -> str:
    """Pillow's name for the layout of the file's samples, which it knows until it has read them."""
    arguments = image.tile[0].args if image.tile else None
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _tag(image: Image.Image, tag: int) -> int | None:
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return None
    value = image.tag_v2.get(tag)
    return value[0] if isinstance(value, tuple) else value
