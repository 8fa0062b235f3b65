"""Reading a small text file, and writing any file so that a crash leaves the old one whole."""

import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from xornet.errors import DataError, OutputError, SettingError

EXPORT_SUFFIXES = (".c", ".h", ".py", ".js", ".mjs", ".onnx")


def read_text(path: str | os.PathLike[str], most_bytes: int) -> str:
    """For formats whose syntax is ASCII, so that only names and comments could be misread."""
    try:
        with open(path, "rb") as file:
            content = file.read(most_bytes + 1)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error
    if len(content) > most_bytes:
        raise DataError(f"{path} is over {most_bytes >> 20} MiB, the limit for its kind of file.")
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_wide else "utf-8-sig", "replace")


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    with _draft_of(Path(path)) as (file, target):
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
        file.close()
        if target.exists():
            os.chmod(file.name, target.stat().st_mode)
        os.replace(file.name, target)


def check_model_name(path: str | os.PathLike[str]) -> None:
    """Every tool, xornet too, would take a model file with an export's extension for that export."""
    if (suffix := Path(path).suffix.lower()) in EXPORT_SUFFIXES:
        raise SettingError(
            f"{path} would hold safetensors. Save the model as .safetensors, and export that to {suffix}."
        )


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise now the error that `write_atomically` would raise later."""
    with _draft_of(Path(path)):
        pass


@contextmanager
def _draft_of(path: Path) -> Iterator[tuple[BinaryIO, Path]]:
    try:
        target = path.resolve()
        if target.exists() and not target.is_file():
            raise OSError("it is a folder" if target.is_dir() else "it is not a regular file")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError("it is read-only")
        draft = target.with_name(f".xornet-{os.urandom(6).hex()}.tmp")
        try:
            with draft.open("xb") as file:
                yield file, target
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror or error}.") from error
