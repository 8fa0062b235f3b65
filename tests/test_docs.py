import importlib
import os
import re
import shutil
import sysconfig

import matplotlib
import numpy as np
import onnx
import pandas as pd
import pytest
from exports import run, tool
from PIL import Image
from support import ROOT, blobs, posix_only, write_idx_folder

import xornet

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


# Installing, benchmarks and a server cannot run here, and the others have tests of their own.
NOT_RUN = (
    "python3 ",
    "pip ",
    "python benchmarks/",
    "xornet play",
    "torchrun ",
    "python examples/",
    "NUMBA_CPU",
)


def examples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    names = {"__name__": "__main__"}
    exec(compile("\n".join(examples(page)), page.name, "exec"), names)
    assert "xornet" in names
    for picture in re.findall(r"\]\(images/(tutorial-[^)]+)\)", page.read_text(encoding="utf-8")):
        assert (tmp_path / picture).exists()


def commands(page):
    lines = "".join(examples(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if not line.startswith(NOT_RUN)]


@pytest.fixture(scope="module")
def named_files(tmp_path_factory):
    """Small stand-ins for the files that the examples name."""
    folder, random = tmp_path_factory.mktemp("examples"), np.random.default_rng(0)
    write_idx_folder(folder / "mnist")
    for at, name in enumerate(["photos/dark", "photos/light"] * 10 + ["new"]):
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), at % 2 * 200 + at).save(folder / name / f"{at}.jpg")
    sizes, kinds = blobs(60, 4, 3)
    table = pd.DataFrame(sizes, columns=["bill_length", "bill_depth", "flipper", "mass"])
    table.insert(0, "island", random.choice(["Biscoe", "Dream"], 60))
    table = table.assign(sex=random.choice(["female", "male"], 60), year=2007 + kinds)
    table.to_csv(folder / "new.csv", index=False)
    table["species"] = np.array(["Adelie", "Chinstrap", "Gentoo"])[kinds]
    table.to_csv(folder / "penguins.csv", index=False)
    xornet.train(table, "species", hidden=[8], verbose=False).save(folder / "penguins.safetensors")
    theirs = xornet.NeuralNetwork([64, 3], output="softmax", seed=0).model
    theirs.export(folder / "theirs.onnx")
    proto = onnx.load(folder / "theirs.onnx")
    proto.ClearField("metadata_props")
    onnx.save(proto, folder / "theirs.onnx")
    np.savez(folder / "test.npz", x=random.integers(0, 256, (60, 8, 8), np.uint8), y=kinds)
    (folder / "circuit.pla").write_text(".i 2\n.o 1\n11 1\n.e\n")
    return folder


@posix_only
@pytest.mark.parametrize("page", [*filter(commands, PAGES)], ids=lambda page: page.name)
def test_the_shell_examples_run(page, named_files, tmp_path, monkeypatch):
    shutil.copytree(named_files, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    for line in commands(page):
        if line.startswith("cc "):
            tool("cc")
        assert run("sh", "-c", line, cwd=tmp_path) or line.startswith("cc ")


def test_the_c_and_javascript_examples_run(named_files, tmp_path):
    tool("gcc")
    tool("node")
    page, model = ROOT / "docs" / "export.md", xornet.load(named_files / "penguins.safetensors")
    (expected,) = model.predict([["Biscoe", 46.1, 13.2, 211, 4500, "female", 2007]])
    model.export(tmp_path / "penguins.h")
    include, body = examples(page, "c")[0].split("\n", 1)
    (tmp_path / "main.c").write_text(f"#include <stdio.h>\n{include}\nint main(void) {{{body}}}")
    run("gcc", "main.c", "-o", "main", "-lm", cwd=tmp_path)
    assert run(tmp_path / "main").strip() == expected
    model.export(tmp_path / "penguins.mjs")
    imported, call = examples(page, "js")[0].strip(";\n").splitlines()
    (tmp_path / "main.mjs").write_text(f"{imported}\nconsole.log({call});")
    assert run("node", "main.mjs", cwd=tmp_path).strip() == expected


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
