import logging
import sys
from types import SimpleNamespace

import pytest

from xornet.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `xornet` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("xornet"), "handlers", [])

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["xornet", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert (stop.value.code or 0) == status, err
        return SimpleNamespace(out=out, err=err, error=err.strip().rpartition("\n")[2])

    return run
