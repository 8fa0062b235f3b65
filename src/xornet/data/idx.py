"""Folders of IDX files, the format of MNIST."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from xornet.data.dataset import Dataset, check_bytes
from xornet.errors import DataError
from xornet.graph.layers import Array

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = re.compile(
    r"(?!\.)(.*?)(train|t10k|test)[-_.](images|labels)[-_.]idx\d[-_.]\w+(\.gz)?", re.I
)
_BLOCK = 2**24


def find_files(folder: Path) -> dict[tuple[str, str], Path]:
    """By part, "train" or "test", and by role, "images" or "labels"."""
    matches = [(m, path) for path in sorted(folder.iterdir()) if (m := _NAME.fullmatch(path.name))]
    if len(families := sorted({match[1] for match, _ in matches})) > 1:
        raise DataError(
            f"{folder} holds several sets ({', '.join(families)}): give each its own folder."
        )
    found = {}
    for match, path in matches:
        # Some unpackers put each file into a folder of its own name.
        inner = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
        if len(inner) == 1:
            found["train" if match[2].lower() == "train" else "test", match[3].lower()] = inner[0]
    return found


def read_folder(folder: Path, for_training: bool) -> Dataset:
    files = find_files(folder)

    def pair(part: str, test: Dataset | None = None) -> Dataset:
        stem = "train" if part == "train" else "t10k"
        for role, example in ("images", "images-idx3-ubyte"), ("labels", "labels-idx1-ubyte"):
            if (part, role) not in files:
                raise DataError(
                    f"{folder} has no {part} {role}: a file such as {stem}-{example}.gz."
                )
        return Dataset(
            str(folder), read_idx(files[part, "images"]), read_idx(files[part, "labels"]), test
        )

    if not for_training:
        return pair("test")
    return pair("train", pair("test") if any(part == "test" for part, _ in files) else None)


def read_idx(path: Path) -> Array:
    try:
        with path.open("rb") as raw:
            # Browsers unpack a download and keep its .gz, so the content decides.
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            zeros, code, axes = struct.unpack(">HBB", file.read(4))
            if zeros or code not in _TYPES or not 1 <= axes <= 4:
                raise DataError(f"{path} is not an IDX file.")
            shape = struct.unpack(f">{axes}I", file.read(4 * axes))
            dtype = np.dtype(_TYPES[code])
            check_bytes(path, math.prod(length or 1 for length in shape) * dtype.itemsize)
            size, content = math.prod(shape) * dtype.itemsize, bytearray()
            while block := file.read(min(_BLOCK, size + 1 - len(content))):
                content += block
    except (EOFError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise DataError(f"{path} is cut short or damaged.") from error
    if len(content) != size:
        problem = "cut short" if len(content) < size else "too long"
        raise DataError(f"{path} is {problem}: its header promises an array of shape {shape}.")
    return np.frombuffer(content, dtype).reshape(shape)
