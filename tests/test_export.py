import datetime
import functools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from exports import STRICT, in_c, in_node, in_onnxruntime, in_python, in_qonnx, run, tool
from integer_graphs import network
from onnx_graphs import Builder
from support import ROOT, SHARED, blobs, needs_shared

import xornet
from xornet import Model, SettingError
from xornet.data.builtin import builtin
from xornet.data.logic.truth_tables import all_rows
from xornet.graph.graph import LAYER_TYPES, Graph, Node
from xornet.graph.interface import Column, Interface
from xornet.graph.layers import (
    ACTIVATIONS,
    Activation,
    Affine,
    BatchNorm,
    Clip,
    Dense,
    Divide,
    Layer,
    PerChannel,
    PRelu,
    Signs,
    Softmax,
    Threshold,
)
from xornet.graph.spatial import AveragePool, Conv, MaxPool, Window
from xornet.graph.structure import (
    Add,
    Concat,
    Embed,
    Mask,
    Multiply,
    Pairwise,
    Reshape,
    Slice,
    Take,
    Transpose,
)
from xornet.onnx.importer import convert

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


def skewed_table():
    """Two targets learned as logarithms, from many categories, with rows past the training range."""
    random = np.random.default_rng(0)
    x, stores = random.uniform(0, 4, 600), random.integers(30, size=600)
    frame = pd.DataFrame({"x": x, "store": [f"s{at}" for at in stores]})
    frame = frame.assign(a=np.exp(2 * x + stores / 10), b=np.exp(6 - x - stores / 8))
    model = xornet.train(frame, ["a", "b"], epochs=20, verbose=False)
    layers = [node.layer for node in model.graph.nodes]
    assert {Embed, Add} <= set(map(type, layers))
    assert "exp" in [layer.name for layer in layers if isinstance(layer, Activation)]
    return model, [[1.5, "s3"], [0.2, "s29"], [4.6, "s0"], [-1, "new"], [None, "s7"]]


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


def far_values():
    x = np.linspace(0, 1, 50)[:, None]
    net = xornet.NeuralNetwork([1, 8, 2], seed=0, dtype="float64")
    return net.fit(x + 1.7e9, np.hstack([x, -x]) * 60 + 1.7e9).model, (x[::7] + 1.7e9).tolist()


def selections():
    """Division, a mask over infinities, and a pool whose padding is as large as its kernel."""
    layers = [
        (Divide(np.float32([41, 0, -0.1])), 0),
        (
            Threshold(
                np.float32([0, 1, -1]), np.array([False, True, False]), np.float32([1, 1, 9])
            ),
            0,
        ),
        (Mask(), 1, 2),
        (Clip(np.full(3, -50, np.float32), np.full(3, np.inf, np.float32)), 3),
        (Activation("tanh"), 4),
        (Add(), 5, 2),
        (Concat(), 6, 6),
        (MaxPool(Window((2, 2), (3, 3), (3, 3), (0, 0, 2, 2))), 7),
    ]
    graph = Graph((3, 5, 5), tuple(Node(layer, tuple(inputs)) for layer, *inputs in layers))
    return Model(graph), (whole(4, 75) + 0.5).tolist()


def activations():
    names = [name for name in ACTIVATIONS if name != "sign"]
    sources = {"sqrt": 1 + names.index("abs"), "reciprocal": 1 + names.index("exp")}
    nodes = [
        *(Node(Activation(name), (sources.get(name, 0),)) for name in names),
        Node(Concat(), tuple(range(1, len(names) + 1))),
    ]
    return Model(Graph((4,), tuple(nodes))), [[-80, -2.5, 0, 0.5], [1.5, 80, -1e-3, 3]]


def embedding():
    """Two values for each of 1,500 codes, in the way of a table model."""
    layers = [
        (Take(np.int32([1, 1])), 0),
        (Clip(*np.float32([[-1, -1], [1499, 1499]])), 1),
        (Affine(np.float32([2, 2]), np.float32([2, 3])), 2),
        (Embed(whole(3002, most=999) / 500), 3),
        (Concat(), 0, 4),
        (Take(np.int32([0, 2, 3])), 5),
        (Dense(whole(3, 4), whole(4)), 6),
    ]
    graph = Graph((2,), tuple(Node(layer, tuple(inputs)) for layer, *inputs in layers))
    return Model(graph), [[0.5, code] for code in (0, 1499, -1, 7, 2000, -9)]


def stray_places():
    """The last three inputs are divided by 0, which makes infinities and NaN of them."""
    layers = [Divide(np.float32([1, 1, 1, 0, 0, 0])), Embed(np.float32([5, 6, 7, 8]))]
    return Model(Graph.chain(6, layers)), [[1.9, -0.5, 3, 1, -1, 0], [4, -1e30, 1e30, 0, 1, -1]]


def few_bits():
    graph, x = network(1)
    return Model(graph), x.reshape(len(x), -1).tolist()


CASES = {
    case.__name__: functools.cache(case)
    for case in (
        gate,
        table,
        skewed_table,
        regression,
        multi_label,
        pixels,
        convolutional,
        far_values,
        selections,
        activations,
        embedding,
        stray_places,
        few_bits,
    )
}
CASES["xnor table"] = functools.cache(lambda: table("xnor"))
CASES["w4a4 table"] = functools.cache(lambda: table("w4a4"))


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
@pytest.mark.filterwarnings("ignore::xornet.DataWarning")
def test_an_export_gives_the_engines_answers(case, runner, tmp_path):
    model, rows = CASES[case]()
    printed, outputs = runner(model, rows, tmp_path)
    offset = 0 if model.graph.output_offset is None else model.graph.output_offset
    found = np.array(outputs, float).reshape(len(rows), *model.graph.sizes[-1])
    assert_close(found - offset, model.run(inputs_of(model, rows)) - offset)
    expected = model.predict(rows).reshape(len(rows), -1)
    if model.interface.labels:
        assert printed == [",".join(map(str, row)) for row in expected.tolist()]
    else:
        assert_close(
            np.array([line.split(",") for line in printed], float) - offset, expected - offset
        )


@pytest.mark.parametrize("suffix", [".safetensors", ".onnx"])
@pytest.mark.parametrize("case", ["embedding", "stray_places"])
def test_a_look_up_comes_back_from_a_file_as_one_layer(case, suffix, tmp_path, caplog):
    model, rows = CASES[case]()
    model.export(tmp_path / f"m{suffix}")
    again = xornet.load(tmp_path / f"m{suffix}")
    assert_close(again.run(rows), model.run(rows))
    assert "outside" not in caplog.text and "floor" not in again.summary()
    (table,) = (layer.table for layer, _ in model.graph.nodes if isinstance(layer, Embed))
    (line,) = (line for line in again.summary().splitlines() if line.startswith("embed"))
    assert line.split()[-1] == f"{table.nbytes:,}"


@pytest.mark.parametrize("suffix", [".c", ".h", ".py", ".js", ".onnx"])
def test_a_small_table_model_carries_only_the_code_that_it_needs(suffix, tmp_path):
    columns = [Column(f"size {at}", "number", fill=1.0, flags_missing=True) for at in range(7)]
    columns.append(Column("island", "category", ("Biscoe", "Dream", "Torgersen")))
    columns.append(Column("species", "target"))
    first, second = (RANDOM.standard_normal(size, np.float32) for size in ((15, 24), (24, 3)))
    graph = Graph.chain(15, [Dense(first), Activation("relu"), Dense(second), Softmax()])
    interface = Interface("classification", ("a", "b", "c"), columns=tuple(columns))
    Model(graph, interface).export(tmp_path / f"m{suffix}")
    content = (tmp_path / f"m{suffix}").read_bytes()
    assert len(content) < 30_000
    for name in "read_date", "read_time", "xnor_layer", "embed", "def join", "multiply":
        assert f"{name}(".encode() not in content


def test_the_cases_have_every_type_of_layer():
    used = {type(node.layer) for case in CASES.values() for node in case()[0].graph.nodes}
    assert set(LAYER_TYPES.values()) - used == {BatchNorm}


@pytest.mark.parametrize("base", [Layer, PerChannel, Pairwise])
def test_a_new_type_of_layer_never_passes_for_another(base, monkeypatch, tmp_path):
    layer, inputs = type("Novel", (base,), {})(), (0, 0) if base is Pairwise else (0,)
    with pytest.raises(xornet.ModelError, match="Novel"):
        Graph((2,), (Node(layer, inputs),))
    monkeypatch.setitem(LAYER_TYPES, "Novel", type(layer))
    model = Model(Graph((2,), (Node(layer, inputs),)))
    with pytest.raises(xornet.ModelError, match="Novel"):
        model.run([[1, 2]])
    for suffix in ".c", ".py", ".js", ".onnx", ".safetensors":
        with pytest.raises(xornet.ModelError, match=r"Novel|cannot be saved"):
            model.export(tmp_path / f"m{suffix}")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_cleaned", [False, True])
@pytest.mark.parametrize(
    "case",
    ["gate", "regression", "pixels", "convolutional", "far_values", "selections", "embedding"],
)
def test_qonnx_runs_in_its_own_executor_and_imports_again(case, is_cleaned, tmp_path):
    model, rows = CASES[case]()
    offset = 0 if model.graph.output_offset is None else model.graph.output_offset
    expected = model.run(rows[:3]) - offset
    assert_close(np.concatenate(in_qonnx(model, rows[:3], tmp_path, is_cleaned)) - offset, expected)
    again = xornet.load(tmp_path / "q.onnx")
    assert_close(again.run(rows[:3]) - offset, expected)
    assert again.summary().count("packed: XOR") == model.summary().count("packed: XOR")


@pytest.mark.parametrize("qonnx", [False, True])
@pytest.mark.parametrize("case", ["xnor table", "table", "pixels", "convolutional", "far_values"])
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


# Each cell, the category that it means, and whether ONNX's list of exact spellings has it.
SPELLINGS = [
    ("Private.", "Private", True),
    (" PRIVATE", "Private", True),
    ("\tprivate . ", None, True),
    ("Self  employed", "Self employed", True),
    ("self\N{NO-BREAK SPACE}employed", "Self employed", True),
    ("  SELF \t Employed.  ", "Self employed", False),
    ("Self", None, True),
    ("Acme Inc", "Acme Inc.", True),
    ("ZÜRICH", "Zürich", True),
    ("ZU\u0308RICH", "Zürich", True),
    ("zürich.", "Zürich", True),
    ("Zurich", None, True),
    ("STRASSE", "Straße", True),
    ("МОСКВА", "Москва", True),
    ("1234", "01234", True),
    ("1234.0", "01234", True),
    ("+001234,00", "01234", False),
    ("1.234e3", None, True),
    ("12340", None, True),
    ("N/A", "", True),
    ("x" * 500, None, True),
]


@functools.cache
def category_model():
    """Its output is the code of its one cell's category."""
    categories = tuple(dict.fromkeys(meant for _, meant, _ in SPELLINGS if meant is not None))
    columns = Column("kind", "category", categories), Column("y", "target")
    return Model(Graph.chain(1, [Activation("round")]), Interface(columns=columns))


@pytest.mark.parametrize("runner", [None, in_c, in_python, in_node, in_onnxruntime])
@pytest.mark.filterwarnings("ignore::xornet.DataWarning")
def test_a_cell_means_the_same_category_in_every_language(runner, tmp_path):
    model = category_model()
    categories = model.interface.columns[0].categories
    cases = [case for case in SPELLINGS if case[2] or runner is not in_onnxruntime]
    rows = [[cell] for cell, _, _ in cases]
    codes = runner(model, rows, tmp_path)[1] if runner else model.predict(rows)
    expected = [-1 if meant is None else categories.index(meant) for _, meant, _ in cases]
    assert np.float32(codes).ravel().tolist() == expected


AVR_PROGRAM = """
#include <avr/io.h>
#include <avr/sleep.h>
#include "m.h"
static const m_input rows[][m_INPUTS] = {ROWS};
static m_workspace work;
static void say(char letter) {
    while (!(UCSR0A & 1 << UDRE0)) {}
    UDR0 = letter;
}
int main(void) {
    UCSR0B = 1 << TXEN0;
    say('<');
    for (unsigned row = 0; row < sizeof rows / sizeof *rows; row++) say('0' + m_predict(rows[row], &work));
    say('>'), say('\\n');
    sleep_mode();
}
"""


@pytest.mark.parametrize("precision", ["binary-weight", "xnor"])
def test_the_c_is_right_where_an_int_has_16_bits(precision, tmp_path):
    x, y = blobs(60, 34, 10)
    model = (
        xornet.NeuralNetwork([34, 40, 33, 10], precision=precision, seed=0)
        .fit(x, y, epochs=30)
        .model
    )
    model.export(tmp_path / "m.h")
    rows = ", ".join(f"{{{', '.join(map(str, row))}}}" for row in x[:20].tolist())
    (tmp_path / "main.c").write_text(AVR_PROGRAM.replace("ROWS", rows))
    run(
        tool("avr-gcc"),
        "-mmcu=atmega1284p",
        "-std=gnu99",
        "-Os",
        *STRICT[:3],
        "main.c",
        "-o",
        "main.elf",
        "-lm",
        cwd=tmp_path,
    )
    result = subprocess.run(
        [tool("simavr"), "-m", "atmega1284p", "-f", "16000000", tmp_path / "main.elf"],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert f"<{''.join(map(str, model.predict(x[:20])))}>" in result.stdout + result.stderr


def test_the_c_refuses_to_compile_where_a_double_is_too_short_for_it(tmp_path):
    CASES["far_values"]()[0].export(tmp_path / "m.c")
    command = [tool("avr-gcc"), "-mmcu=atmega1284p", "-std=gnu99", "-c", "m.c"]
    assert (
        "double of 64 bits"
        in subprocess.run(command, capture_output=True, text=True, cwd=tmp_path).stderr
    )


@pytest.mark.parametrize("runner", [in_c, in_python, in_node, in_onnxruntime])
def test_an_imported_graph_in_float64_keeps_its_digits_or_is_refused(runner, tmp_path):
    g = Builder(2, dtype=float)
    scaled = g.Div(g.Sub("x", np.float64(1.7e9)), np.float64(3))
    _, outputs = runner(
        Model(*convert(g.model(g.Relu(scaled)))), [[1.7e9 + 3, 1.7e9 + 1.5]], tmp_path
    )
    assert_close(outputs, np.array([[1, 0.5]]))
    late = Model(*convert(g.model(g.Sub(g.Abs("x"), np.float64(1.7e9)))))
    with pytest.raises(SettingError, match="needs float64"):
        runner(late, [[0, 0]], tmp_path)
