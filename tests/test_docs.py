import importlib
import re

import matplotlib
import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    names = {"__name__": "__main__"}
    exec(compile("\n".join(examples(page)), page.name, "exec"), names)
    assert "xornet" in names
    for picture in re.findall(r"\]\(images/(tutorial-[^)]+)\)", page.read_text(encoding="utf-8")):
        assert (tmp_path / picture).exists()


def test_links_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), f"{page.name}: {link}"


@pytest.mark.parametrize("name", ["xornet", "xornet.explain", "xornet.hopfield", "xornet.torch"])
def test_the_reference_has_every_public_name(name):
    listed = re.findall(r"`(\w+)", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"))
    assert set(importlib.import_module(name).__all__) <= set(listed)


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(
        r"^python3 .*pytest.*$", PAGES[0].read_text(encoding="utf-8"), re.MULTILINE
    )
    assert command in (ROOT / ".ci" / "run").read_text(encoding="utf-8")
