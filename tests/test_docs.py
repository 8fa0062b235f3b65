"""The manual's examples run, and print what the manual shows.

An output is shown as a comment at the end of a `print`, or as a `text` block right after an example,
which then stands for all of its stdout. In both, `...` stands for anything, and spacing is free.
"""

import ast
import importlib
import io
import os
import re
import shutil
import sys
import sysconfig
import tokenize
from collections import defaultdict
from contextlib import redirect_stdout

import matplotlib
import numpy as np
import onnx
import pandas as pd
import pytest
from exports import run, tool
from PIL import Image
from support import ROOT, XOR_X, XOR_Y, blobs, posix_only, write_idx_folder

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


BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$(?:\s*^```text\n(.*?)^```$)?", re.DOTALL | re.MULTILINE)


def blocks(page, language):
    """Each block's code, and the output shown after it or else None."""
    found = BLOCK.finditer(page.read_text(encoding="utf-8"))
    return [(block[2], block[3]) for block in found if block[1] == language]


def examples(page, language="python"):
    return [code for code, _ in blocks(page, language)]


def assert_shows(shown, printed):
    pattern = ".*".join(map(re.escape, " ".join(shown.split()).split("...")))
    is_right = re.fullmatch(pattern, " ".join(printed.split()))
    assert is_right, f"The manual shows\n{shown}\nbut the example prints\n{printed}"


def run_python(code, names):
    """Check the comment of each `print`, and return all that was printed."""
    printed = defaultdict(io.StringIO)

    def record(*values, **options):
        for file in options.pop("file", None), printed[sys._getframe(1).f_lineno]:
            print(*values, **options, file=file)

    names["print"] = record
    with redirect_stdout(io.StringIO()) as out:
        exec(compile(code, "example", "exec"), names)
    tokens = tokenize.generate_tokens(io.StringIO(code).readline)
    comments = {t.start[0]: t.string[1:] for t in tokens if t.type == tokenize.COMMENT}
    for node in ast.walk(ast.parse(code)):
        is_print = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "print"
        if is_print and node.end_lineno in comments:
            assert_shows(comments[node.end_lineno], printed[node.lineno].getvalue())
    return out.getvalue()


def check_python(page):
    names = {"__name__": "__main__"}
    for code, shown in blocks(page, "python"):
        printed = run_python(code, names)
        if shown is not None:
            assert_shows(shown, printed)
    return names


def check_shell(page, folder):
    for code, shown in blocks(page, "sh"):
        printed = ""
        for line in runnable(code):
            if line.startswith("cc "):
                tool("cc")
            printed += (out := run("sh", "-c", line, cwd=folder))
            assert out or line.startswith("cc ")
        if shown is not None:
            assert_shows(shown, printed)


def runnable(code):
    return [line for line in code.replace("\\\n", "").splitlines() if not line.startswith(NOT_RUN)]


def has_commands(page):
    return any(runnable(code) or shown for code, shown in blocks(page, "sh"))


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_the_python_examples_print_what_is_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    assert {"xornet", "kernel"} & check_python(page).keys()
    for picture in re.findall(r"\]\(images/(tutorial-[^)]+)\)", page.read_text(encoding="utf-8")):
        assert (tmp_path / picture).exists()


@pytest.mark.parametrize(
    "text",
    [
        "```python\nprint(1)\nprint(6 * 7)  # 42\n```",
        "```python\nif True:\n    print(\n        '#', 6 * 7, 0.5\n    )  # # 42 ...\n```",
        "```python\nprint(1)\nprint(6 * 7)\n```\n\n```text\n1\n42\n```",
        pytest.param("```sh\nexpr 40 + 2\n```\n\n```text\n42\n```", marks=posix_only),
    ],
    ids=range(4),
)
def test_a_wrong_output_in_the_manual_is_caught(tmp_path, text):
    def check(text):
        (page := tmp_path / "page.md").write_text(text)
        check_python(page)
        check_shell(page, tmp_path)

    check(text)
    for wrong in "43", "4", "420":
        with pytest.raises(AssertionError, match="The manual shows"):
            check(text.replace("42", wrong))


def test_the_one_output_that_follows_no_example_is_the_diagnosis_of_xor():
    with pytest.warns(xornet.LearningWarning):
        net = xornet.NeuralNetwork([2, 1], seed=0).fit(XOR_X, XOR_Y)
    for page in PAGES:
        for shown in examples(page, "text"):
            assert_shows(shown, net.history.diagnosis)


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
@pytest.mark.parametrize("page", [*filter(has_commands, PAGES)], ids=lambda page: page.name)
def test_the_shell_examples_print_what_is_shown(page, named_files, tmp_path, monkeypatch):
    shutil.copytree(named_files, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    check_shell(page, tmp_path)


@pytest.mark.filterwarnings("ignore:Some rows lie far outside")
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
