"""From what a user names as data to its reader."""

import os
from pathlib import Path

from xornet.data import builtin
from xornet.data.dataset import Dataset
from xornet.errors import DataError

Source = str | os.PathLike[str]


def open_data(source: Source, for_training: bool) -> Dataset:
    """A source's training rows, with any test rows attached; otherwise its test rows, or all it has.

    A built-in name wins over a file of that name, which can be given as `./name`.
    """
    if isinstance(source, str) and source.lower() in builtin.NAMES:
        dataset = builtin.builtin(source.lower())
        return dataset if for_training else dataset.test or dataset
    if not isinstance(source, str | os.PathLike):
        raise DataError(f"The data must be a path or a built-in name, not {type(source).__name__}.")
    path = Path(source)
    try:
        if path.is_dir():
            from xornet.data.idx import read_folder

            return read_folder(path, for_training)
        if not path.exists():
            raise DataError(
                f"{source} is not a file, a folder or a built-in set ({', '.join(builtin.NAMES)})."
            )
        if path.suffix.lower() != ".npz":
            raise DataError(
                f"Cannot read {source}: xornet reads .npz files and folders of IDX files."
            )
        from xornet.data.npz import read_npz

        return read_npz(path, for_training)
    except OSError as error:
        raise DataError(
            f"Cannot read {error.filename or source}: {error.strerror or error}."
        ) from error
