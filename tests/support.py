import gzip
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared/data is absent")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")

XOR_X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
XOR_Y = np.array([0, 1, 1, 0])


def python(*arguments, env=None, **options):
    command = [sys.executable, *map(str, arguments)]
    environment = {**os.environ, "PYTHONUTF8": "1", **(env or {})}
    return subprocess.run(
        command, capture_output=True, encoding="utf-8", env=environment, timeout=300, **options
    )


def blobs(rows=200, inputs=4, classes=3, seed=0):
    random = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    return random.normal(size=(classes, inputs))[y] * 2 + random.normal(
        size=(rows, inputs)
    ) * 0.4, y


def idx_bytes(array):
    return (
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        + array.astype(np.uint8).tobytes()
    )


def write_idx_folder(folder):
    """6×6 images whose class is the position of a bright row."""
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    for part, rows in ("train", 150), ("t10k", 30):
        labels, images = np.arange(rows) % 3, random.integers(0, 60, (rows, 6, 6))
        images[np.arange(rows), 2 * labels] += 180
        (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx_bytes(images)))
        (folder / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx_bytes(labels)))
    return folder


def assert_same_weights(first, second, **tolerance):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_allclose(a, b, **(tolerance or {"rtol": 0}))
