"""NumPy archives with `x` and `y`, or with `x_train`, `y_train`, `x_test` and `y_test`."""

import tokenize
import zipfile
import zlib
from pathlib import Path

import numpy as np

from xornet.data.dataset import Dataset, check_bytes
from xornet.errors import DataError
from xornet.graph.layers import Array

_FAULTS = (
    ValueError,
    EOFError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def read_npz(path: Path, for_training: bool) -> Dataset:
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(archive, str(path), for_training)
    except DataError:
        raise
    except (*_FAULTS, MemoryError) as error:
        raise DataError(f"{path} is not a readable .npz file: {error}.") from error


def _read(archive: zipfile.ZipFile, name: str, for_training: bool) -> Dataset:
    check_bytes(name, sum(member.file_size for member in archive.infolist()))
    members = {member.removesuffix(".npy").lower(): member for member in archive.namelist()}

    def array(key: str) -> Array | None:
        if key not in members:
            return None
        with archive.open(members[key]) as file:
            try:
                return np.lib.format.read_array(file, allow_pickle=False)
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
        raise DataError(
            f"{key} in {name} holds Python objects, which could run code when read. "
            f"Save it as {key}.astype(float), or {key}.astype(str) for labels."
        )

    def pair(suffix: str, test: Dataset | None = None) -> Dataset | None:
        x = array(f"x{suffix}")
        return (
            None
            if x is None
            else Dataset(name, x[:, None] if x.ndim == 1 else x, array(f"y{suffix}"), test)
        )

    test = pair("_test")
    dataset = (None if for_training else test) or pair("", test) or pair("_train", test)
    if dataset is None:
        raise DataError(
            f"{name} needs arrays named x and y, but has: {', '.join(members) or 'none'}."
        )
    return dataset
