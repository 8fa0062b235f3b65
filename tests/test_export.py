import datetime
import functools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from exports import STRICT, in_c, in_node, in_onnxruntime, in_python, in_qonnx, run, tool
from support import ROOT, SHARED, blobs, needs_shared

import xornet
from xornet import Model, SettingError
from xornet.data.builtin import builtin
from xornet.data.logic.truth_tables import all_rows
from xornet.graph.graph import Graph, Node
from xornet.graph.layers import (
    ACTIVATIONS,
    Activation,
    Affine,
    Clip,
    Dense,
    PRelu,
    Signs,
    Softmax,
    Threshold,
)
from xornet.graph.spatial import AveragePool, Conv, MaxPool, Window
from xornet.graph.structure import Add, Concat, Multiply, Reshape, Slice, Transpose

ODD = '*/ "x" \\'
ODDER = "é??/</script>''' \"\"\" xn_run %s"
RANDOM = np.random.default_rng(0)


def whole(*shape, most=2):
    return RANDOM.integers(-most, most + 1, shape).astype(np.float32)


def gate():
    return xornet.train("xor", verbose=False), all_rows(2).tolist()


def table(precision="float"):
    random, start = np.random.default_rng(0), datetime.datetime(1969, 3, 1)
    rows = [
        [
            None if row % 9 == 0 else round(1.7e9 + random.normal(0, 50), 2),
            f"id {row}",
            [ODD, "a,b", None, ODDER][row % 4],
            None
            if row % 11 == 0
            else (start + datetime.timedelta(seconds=int(random.integers(10**8)))).isoformat(),
        ]
        for row in range(120)
    ]
    frame = pd.DataFrame(rows, columns=[ODD, "who", ODDER, "output"])
    frame.insert(1, "kind", [[ODD, ODDER, "007"][row % 4 % 3] for row in range(120)])
    model = xornet.train(
        frame,
        "kind",
        precision=precision,
        epochs=20,
        hidden=[40, 33] if precision == "xnor" else None,
        verbose=False,
    )
    return model, [*rows[:12], [1.7e9, "", "unseen", "2000-02-29"]]


def regression():
    x, _ = blobs()
    return xornet.MLPRegressor(hidden_layer_sizes=(37,), solver="lbfgs", tol=1, random_state=0).fit(
        x, x[:, :3] ** 2
    ).model_, x[:9].tolist()


def multi_label():
    x, _ = blobs()
    return xornet.NeuralNetwork([4, 40, 3], precision="binary-weight", seed=0).fit(
        x, np.sign(x[:, :3]), epochs=20
    ).model, x[:9].tolist()


def pixels():
    return xornet.train(
        "digits", hidden=[70, 40], precision="xnor", epochs=5, verbose=False
    ), builtin("digits").x[:9].reshape(9, -1).tolist()


def convolutional():
    nodes = []

    def then(layer, *inputs):
        nodes.append(Node(layer, inputs or (len(nodes),)))
        return len(nodes)

    def conv(inputs, outputs, is_binary=True, window=Window((3, 3), pads=(1, 1, 1, 1)), **options):  # noqa: B008
        weights = whole(outputs, inputs // options.get("groups", 1), *window.kernel)
        return then(
            Conv(Signs.of(weights - 0.5) if is_binary else weights, window=window, **options)
        )

    def sign(channels):
        then(Threshold(whole(channels), whole(channels) > 0))

    stem = conv(3, 34, False, bias=whole(34))
    for pad_value in 0.0, -1.0:
        sign(34)
        conv(34, 34, pad_value=pad_value)
        stem = then(Add(), then(PRelu(whole(34))), stem)
    gate = then(Clip(*np.float32([[-1], [np.inf]]).repeat(34, 1)), then(MaxPool(Window((7, 6)))))
    then(Slice(2, 66), then(Concat(), then(Multiply(), stem, gate), stem))
    conv(64, 6, True, Window((2, 3), (1, 1), (2, 1), (2, 0, 0, 2)), groups=2, pad_value=1.0)
    conv(6, 6, groups=6)
    then(AveragePool(Window((2, 2), pads=(1, 0, 0, 1)), (1, 0, 0, 0)))
    conv(6, 40, window=Window((1, 1)))
    then(MaxPool(Window((3, 2), (2, 2), pads=(1, 0, 1, 0))))
    sign(40)
    then(Reshape((480,)))
    then(Dense(Signs.of(whole(480, 12))))
    then(Affine(np.full(12, 0.05, np.float32), whole(12)))
    then(Transpose((1, 0, 2)), then(Reshape((2, 3, 2))))
    then(Softmax(log=True))
    return Model(Graph((3, 7, 6), tuple(nodes))), whole(4, 126).tolist()


def activations():
    names = [name for name in ACTIVATIONS if name != "sign"]
    nodes = [
        *(Node(Activation(name), (0,)) for name in names),
        Node(Concat(), tuple(range(1, len(names) + 1))),
    ]
    return Model(Graph((4,), tuple(nodes))), [[-80, -2.5, 0, 0.5], [1.5, 80, -1e-3, 3]]


CASES = {
    case.__name__: functools.cache(case)
    for case in (gate, table, regression, multi_label, pixels, convolutional, activations)
}
CASES["xnor table"] = functools.cache(lambda: table("xnor"))


def inputs_of(model, rows):
    return next(model.read(rows)).x if model.interface.columns else np.array(rows)


def assert_close(found, expected):
    np.testing.assert_allclose(
        np.array(found, float).reshape(expected.shape), expected, rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize(
    "runner", [in_c, in_python, in_node, in_onnxruntime], ids=lambda runner: runner.__name__
)
@pytest.mark.parametrize("case", CASES)
def test_an_export_gives_the_engines_answers(case, runner, tmp_path):
    model, rows = CASES[case]()
    printed, outputs = runner(model, rows, tmp_path)
    assert_close(outputs, model.run(inputs_of(model, rows)))
    expected = model.predict(rows).reshape(len(rows), -1)
    if model.interface.labels:
        assert printed == [",".join(map(str, row)) for row in expected.tolist()]
    else:
        assert_close([line.split(",") for line in printed], expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", ["gate", "regression", "pixels", "convolutional"])
def test_qonnx_runs_in_its_own_executor(case, tmp_path):
    model, rows = CASES[case]()
    assert_close(in_qonnx(model, rows[:3], tmp_path), model.run(rows[:3]))


@pytest.mark.parametrize("qonnx", [False, True])
@pytest.mark.parametrize("case", ["xnor table", "table", "pixels", "convolutional"])
def test_our_onnx_imports_again_packed(case, qonnx, tmp_path):
    model, rows = CASES[case]()
    model.export(tmp_path / "m.onnx", qonnx=qonnx)
    again = xornet.load(tmp_path / "m.onnx")
    assert again.summary().count("packed: XOR") == model.summary().count("packed: XOR")
    assert again.interface == model.interface
    assert_close(again.run(inputs_of(again, rows)), model.run(inputs_of(model, rows)))


def test_two_models_link_into_one_program_also_from_cpp(tmp_path):
    for name, case in (
        ("first.c", "gate"),
        ("2nd model.c", "table"),
        ("third.h", "pixels"),
        ("fourth.h", "table"),
    ):
        CASES[case]()[0].export(tmp_path / name)
    (tmp_path / "use.cpp").write_text(
        '#include "third.h"\n#include "fourth.h"\n#include "third.h"\n'
        'extern "C" const char *first_label(float);\n'
        "int main() { return *first_label(0.9f) != '1' || *third_label(7) != '7'; }\n"
    )
    run(tool("gcc"), "-std=c99", *STRICT, "-c", "first.c", "2nd model.c", cwd=tmp_path)
    run(tool("g++"), *STRICT, "use.cpp", "first.o", "2nd model.o", "-o", "use", cwd=tmp_path)
    run(tmp_path / "use")
    text = (tmp_path / "first.c").read_text()
    assert not any(word in text for word in ("popcount", "malloc", "softmax"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [("1,2", "cells"), ("x,,a,", "cell 1|'x'"), ("1,,a,2021-02-29", "cell 4|day")],
)
def test_the_programs_refuse_a_bad_row(line, cause, tmp_path):
    model, rows = CASES["table"]()
    in_c(model, rows[:1], tmp_path)
    model.export(tmp_path / "main.py")
    for command in [tmp_path / "m"], [sys.executable, tmp_path / "main.py"]:
        result = subprocess.run(
            command, input=f"\ufeff1,,a,\r\n\r\n{line}\n", capture_output=True, encoding="utf-8"
        )
        assert (result.returncode, result.stdout.count("\n"), result.stderr[:5]) == (1, 1, "Row 2")
        assert any(part in result.stderr for part in cause.split("|"))


def test_the_runtimes_are_valid_on_their_own():
    runtimes = ROOT / "src" / "xornet" / "export" / "runtimes"
    run(
        tool("gcc"),
        "-std=c99",
        *STRICT,
        "-Wconversion",
        "-Wshadow",
        "-fsyntax-only",
        runtimes / "runtime.c",
    )
    run(tool("node"), "--check", runtimes / "runtime.js")


def test_the_command_picks_the_format_and_converts(command):
    command("train", "xor", "-o", "m")
    command("export", "m", "-o", "m.onnx")
    command("export", "m.onnx", "-o", "again.safetensors")
    assert command("predict", "again.safetensors", "xor").out.split() == [
        "prediction",
        "0",
        "1",
        "1",
        "0",
    ]
    assert ".c, .h, .py" in command("export", "m", "-o", "m.txt", status=1).error
    assert "overwrite" in command("export", "m.onnx", "-o", "m.onnx", status=2).error
    with pytest.raises(SettingError, match="name in C"):
        xornet.load("m").export("m.c", prefix="a b")


@needs_shared
def test_mnist_fits_and_runs_on_a_cortex_m0(tmp_path):
    tool("arm-none-eabi-gcc"), tool("qemu-system-arm")
    report = run(
        sys.executable,
        ROOT / "examples" / "cortex_m0" / "build.py",
        SHARED / "images" / "mnist",
        cwd=tmp_path,
    )
    figures = {
        name: float(value.split()[0].rstrip("%"))
        for name, value in (line.split(": ") for line in report.splitlines())
    }
    assert figures["Accuracy"] >= 97
    assert figures["Flash"] <= 32 * 1024
    assert figures["RAM"] <= 2 * 1024
    assert figures["QEMU"] == figures["Engine"]


@pytest.mark.parametrize("runner", [in_c, in_python, in_node, in_onnxruntime])
def test_other_spellings_of_a_category_give_the_engines_answers(runner, tmp_path):
    index = np.arange(60)
    columns = {
        "town": np.array(["Zürich", "Bern"])[index % 2],
        "zip": np.array(["01234", "90210", "00007"])[index % 3],
        "vip": index % 5 < 2,
    }
    frame = pd.DataFrame(columns).assign(y=index % 2 + index % 3 / 2 + columns["vip"] * 0.7)
    model = xornet.train(frame, "y", task="regression", hidden=[8], epochs=20, verbose=False)
    rows = [["BERN", "1234", "True"], ["zürich", "90210", "FALSE"]]
    if runner is not in_onnxruntime:
        rows.append(["Bern", "90210.0", "true"])
    if runner in (in_python, in_node):
        rows.append(["ZU\u0308RICH", "7", "true"])
    _, outputs = runner(model, rows, tmp_path)
    np.testing.assert_allclose(np.float32(outputs).ravel(), model.predict(rows), atol=1e-4)
