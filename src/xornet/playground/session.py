"""One tab: its uploaded file, and the requests that it makes of its network."""

import base64
import io
from typing import Any

import numpy as np

from xornet.data.tables.inference import Found
from xornet.errors import DataError, SettingError
from xornet.playground.config import MOST_UPLOAD_BYTES, checked
from xornet.playground.run import Reply, Run


class Session:
    def __init__(self) -> None:
        self._columns: list[Found] = []
        self._run: Run | None = None

    def answer(self, request: Any) -> Reply:
        """Raises `XornetError` for anything that cannot be done, and then is as it was."""
        kind = request.get("type") if isinstance(request, dict) else None
        if kind == "upload":
            return self._upload(request.get("content"))
        if kind == "setup":
            run = Run(
                checked(request.get("config")),
                self._columns,
                self._run if request.get("keep") else None,
            )
            self._run = run
            return run.scene() | run.frame()
        if self._run is None or kind not in ("train", "weight", "explain", "download"):
            raise SettingError("There is no network yet.")
        return getattr(self._run, kind)(request)

    def _upload(self, content: Any) -> Reply:
        from xornet.data.tables.training import read_columns

        if not isinstance(content, str) or len(content) > MOST_UPLOAD_BYTES * 4 / 3 + 4:
            raise DataError(f"The playground takes files of up to {MOST_UPLOAD_BYTES >> 20} MiB.")
        try:
            file = io.BytesIO(base64.b64decode(content))
        except ValueError:
            raise DataError("The file did not arrive whole.") from None
        columns, remarks = read_columns(file, 8 * MOST_UPLOAD_BYTES)
        if sum(found.column.kind != "category" for found in columns) < 2 or len(columns) < 3:
            raise DataError(
                "The file needs two columns of numbers for the axes, and a third to predict."
            )
        self._columns = columns
        return {
            "columns": [
                {"name": c.name, "is_number": c.kind != "category", "values": len(np.unique(v))}
                for c, v in columns
            ],
            "remarks": remarks,
        }
