"""From what a user names as data to its reader.

A built-in name wins over a file of that name, which can be given as `./name`.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from xornet.data import builtin, idx, npz
from xornet.data.dataset import IMAGE_SUFFIXES, Dataset
from xornet.data.logic import expressions, pla, truth_tables
from xornet.errors import DataError
from xornet.graph.layers import Size

Source = str | os.PathLike[str]


def is_table(source: object) -> bool:
    """Anything in memory, and any file that is not an `.npz`, a `.pla` or an image."""
    if not isinstance(source, str | os.PathLike):
        return True
    if isinstance(source, str) and source.lower() in builtin.NAMES:
        return False
    path = Path(source)
    return source == "-" or (
        os.path.exists(path)
        and not path.is_dir()
        and path.suffix.lower() not in (".npz", ".pla", *IMAGE_SUFFIXES)
    )


def open_for_training(source: Source, image_side: int = 32, is_fixed: bool = False) -> Dataset:
    """The training rows, with any test rows attached. `image_side` is for image files."""
    with _reading(source):
        if dataset := _arrays(source, for_training=True):
            return dataset
        if not Path(source).is_dir():
            raise DataError(
                f"{source} is one image. To train, give a folder with a sub-folder for each class."
            )
        from xornet.data import images

        return images.read_folder(Path(source), None, image_side, is_fixed, as_bytes=False)


def open_for_model(sources: Sequence[Source], image_shape: Size, as_bytes: bool = True) -> Dataset:
    """A source's test rows, or all that it has. Several sources must be image files."""
    with _reading(sources[0]):
        if len(sources) == 1 and (dataset := _arrays(sources[0], for_training=False)):
            return dataset
        from xornet.data import images

        paths = [Path(source) for source in sources]
        is_folder = len(paths) == 1 and paths[0].is_dir()
        for path in () if is_folder else paths:
            if path.suffix.lower() not in IMAGE_SUFFIXES:
                raise DataError(
                    f"{path} is not an image file. Only images can be given several at a time."
                )
        if not image_shape:
            raise DataError(f"The model was not trained on images, so it cannot take {sources[0]}.")
        if is_folder:
            return images.read_folder(paths[0], image_shape, as_bytes=as_bytes)
        return images.read_files(tuple(map(str, sources)), image_shape, as_bytes)


def _arrays(source: Source, for_training: bool) -> Dataset | None:
    if isinstance(source, str) and source.lower() in builtin.NAMES:
        dataset = builtin.builtin(source.lower())
        return dataset if for_training else dataset.test or dataset
    path = Path(source)
    if not os.path.exists(path):
        if isinstance(source, str) and (
            table := truth_tables.named(source) or expressions.as_table(source)
        ):
            return table
        if path.suffix or len(path.parts) > 1:
            raise DataError(f"There is no file or folder {source}.")
        names = ", ".join((*builtin.NAMES, "parity:N", "majority:N"))
        raise DataError(
            f"{source} is not a file, a folder, a Boolean expression or a built-in set ({names})."
        )
    if path.suffix.lower() == ".pla":
        return pla.read_pla(path).table()
    if path.is_dir():
        return idx.read_folder(path, for_training) if idx.find_files(path) else None
    return npz.read_npz(path, for_training) if path.suffix.lower() == ".npz" else None


@contextmanager
def _reading(source: Source) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"Cannot read {error.filename or source}: {error.strerror or error}."
        ) from error
