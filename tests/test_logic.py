import itertools
import signal
from contextlib import suppress

import numpy as np
import pytest
from support import SHARED, XOR_Y, needs_shared

import xornet
from xornet import DataError
from xornet.data.logic.expressions import as_table
from xornet.data.logic.pla import read_pla
from xornet.data.logic.truth_tables import all_rows
from xornet.data.sources import open_for_training
from xornet.training.fit import Fit


@pytest.mark.parametrize(
    "text",
    ["(A and not B) or (not A and B)", "A ^ B", "A'B + AB'", "A XOR B", "¬(p ↔ q)",
     "(a|b) & ~(a&&b)", "(A+B)(AB)'",
     "y = x1 != x2", "(rain -> !wet) and (rain or wet) and true", "(A nand B) and not (A nor B)"],
)  # fmt: skip
def test_xor_in_every_notation(text):
    assert as_table(text).targets.tolist() == XOR_Y.tolist()


def test_precedence_is_pythons():
    random = np.random.default_rng(0)
    for _ in range(200):
        words = [
            f"{random.choice(['', '~'])}{name} {random.choice(list('&|^'))}" for name in "ABCAB"
        ]
        text = " ".join(words)[:-2]
        expected = eval(text, dict(zip("ABC", all_rows(3).T.astype(bool), strict=True)))
        np.testing.assert_array_equal(as_table(text).targets, expected)


def test_several_outputs_may_use_each_other():
    adder = as_table("P = A ^ B; Sum = P ^ Cin; Cout = A & B | P & Cin")
    assert (adder.input_names, adder.output_names) == (("A", "B", "Cin"), ("P", "Sum", "Cout"))
    np.testing.assert_array_equal(adder.y[:, 1] + 2 * adder.y[:, 2], adder.x.sum(axis=1))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("A and", "missing before the end"),
        ("(A or B", "not closed"),
        ("A or B)", "out of place"),
        ("__import__('os').system('x')", "neither a name"),
        ("(" * 5000 + "A" + ")" * 5000, "nested over"),
        (" ^ ".join(f"x{n}" for n in range(21)), "limit is 20"),
        ("parity:64", "limit is 20"),
        ("my data (1).csv", "no file or folder"),
    ],
    ids=range(8),
)
def test_a_bad_expression_names_its_fault(text, cause):
    with pytest.raises(DataError, match=cause):
        open_for_training(text)


def pla(tmp_path, text):
    (tmp_path / "f.pla").write_text(text)
    return read_pla(tmp_path / "f.pla")


def spelled(table):
    return "".join(np.where(table.cares, table.y.astype(str), "-")[:, 0])


@pytest.mark.parametrize(
    ("kind", "column"),
    [("f", "11000000"), ("fd", "1-0-0000"), ("fr", "110"), ("fdr", "1-0"), ("r", "11011111"),
     ("dr", "1-0-1111")],
)  # fmt: skip
def test_pla_types(tmp_path, kind, column):
    text = f"# note\n.i 3\n.o 1\n.type {kind}\n0 0\n- | 4\n010 0\n0-1 2\n100 ~\n.e\n"
    assert spelled(pla(tmp_path, text).table()) == column


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (".i 1\n.o 1\n.type fr\n- 1\n1 0", "both on and off for the inputs 1"),
        (".i 2\n.o 1\n011 1", "line 3: a term has 4"),
        (".i 2\n.o 1\n0x 1", "line 3"),
        (".i 2\n.o 1\n01", "cut short"),
        ("01 1", r"\.i must"),
        ("01 1\n.i 2\n.o 1\n11 1", "line 1: .i and .o must come before"),
        (".i 2\n.o 1\n11 1\n.i 3", "line 4: .i was 2"),
        (".i 2\n.o 1\n.ilb a\n11 1", "2 names, not 1"),
        (".mv 3 1 4 4", ".mv is not supported"),
        (".i 2\n.o 1\n.symbolic a b ; x y z w ;", ".symbolic is not supported"),
        (".i 1\n.o 2\n.phase 10\n1 11", ".phase asks for inverted"),
        (f".i 2000\n.o 1\n.type fr\n{'-' * 2000} 1", "over 33,537 rows"),
    ],
    ids=range(12),
)
def test_a_bad_pla_names_its_fault(tmp_path, text, cause):
    with pytest.raises(DataError, match=cause):
        pla(tmp_path, text).table()


def test_a_title_and_unknown_keywords_are_passed_over(tmp_path, caplog):
    text = "Half adder, 1984\n-----\n.i 2 .o 2\n.ilb a\n  b\n.author me\n.phase 11\n11 01\n10 10\n01 10"
    table = pla(tmp_path, text).table()
    assert (table.input_names, table.y.tolist()) == (("a", "b"), [[0, 0], [1, 0], [1, 0], [0, 1]])
    assert "unknown keywords: .author." in caplog.text


@pytest.mark.parametrize("padding", [0, 70])
@pytest.mark.parametrize("terms", [3, 40])
def test_a_partial_pla_gives_each_of_its_rows_once_and_in_its_own_order(tmp_path, terms, padding):
    random, lines, expected, struck = np.random.default_rng(terms), [], {}, set()
    for _ in range(terms):
        cube = [random.choice(list("01")), *random.choice(list("01-"), 5), *"1" * padding]
        marks = [random.choice([cube[0], cube[0], "~", "-"]), random.choice(["1", "~"])]
        lines.append(f"{''.join(cube)} {''.join(marks)}")
        for row in itertools.product(*(bit.replace("-", "01") for bit in cube)):
            for output, mark in enumerate(marks):
                if mark in "01":
                    expected.setdefault(row, ["-", "-"])[output] = mark
                elif mark == "-":
                    struck.add(row)
    for row in struck & set(expected):
        expected[row][0] = "-"
    table = pla(tmp_path, f".i {6 + padding}\n.o 2\n.type fdr\n" + "\n".join(lines)).table()
    assert table.x.astype(str).tolist() == [list(row) for row in expected]
    assert np.where(table.cares, table.y.astype(str), "-").tolist() == list(expected.values())


@pytest.mark.parametrize("inputs", [20, 32, 200])
def test_every_command_takes_just_the_rows_that_a_pla_gives(command, tmp_path, inputs):
    x = np.random.default_rng(0).integers(0, 2, (300, inputs))
    y = x[:, 0] ^ x[:, -1]
    terms = "".join(f"{''.join(map(str, row))} {bit}\n" for row, bit in zip(x, y, strict=True))
    (tmp_path / "f.pla").write_text(f".i {inputs}\n.o 1\n.type fr\n{terms}")
    assert "300 of 300 rows right" in command("train", "f.pla", "-o", "m").out
    assert command("eval", "m", "f.pla").out == "accuracy 100.00% on 300 rows\n"
    assert command("predict", "m", "f.pla").out.split()[1:] == y.astype(str).tolist()
    given = "--x", ",".join(map(str, x[299])), "--y", y[299]
    assert command("explain", "f.pla", "--row", 300).out == command("explain", *given).out


def test_a_row_of_only_dont_cares_is_not_counted(command, tmp_path):
    (tmp_path / "f.pla").write_text(".i 2\n.o 1\n11 1\n10 -")
    assert "3 of 3 rows right" in command("train", "f.pla", "-o", "m").out
    assert command("eval", "m", "f.pla").out == "accuracy 100.00% on 3 rows\n"


def test_damaged_text_gives_a_table_or_an_error(tmp_path):
    random, tables = np.random.default_rng(0), 0
    samples = {
        ".i 3\n.o 2\n.ilb a b c\n.type fr\n0-1 10\n110 01\n.e": lambda text: pla(
            tmp_path, text
        ).table(),
        "S = (A'B + C) -> !A; T = S ^ 1": as_table,
    }
    for (text, read), _ in itertools.product(samples.items(), range(1000)):
        letters = list(text)
        for at in random.integers(len(text), size=2):
            letters[at] = random.choice(list("01-~ .\n#9A()';=é²"))
        with suppress(DataError):
            tables += read("".join(letters)) is not None
    assert 0 < tables < 2000


@needs_shared
def test_known_functions_are_read_right():
    def table(name):
        return read_pla(SHARED / "logic" / f"{name}.pla").table()

    ones = {inputs: all_rows(inputs).sum(axis=1) for inputs in (5, 7, 9)}
    np.testing.assert_array_equal(table("xor5").targets, ones[5] % 2)
    np.testing.assert_array_equal(table("9sym").targets, (ones[9] >= 3) & (ones[9] <= 6))
    assert {tuple(bits) for bits in table("rd73").y.T} == {
        tuple(ones[7] >> bit & 1) for bit in range(3)
    }
    assert table("dekoder").cares.all(axis=1).tolist() == [True] * 10 + [False] * 6
    cps = read_pla(SHARED / "logic" / "cps.pla")
    assert (cps.inputs, cps.outputs, len(cps.terms)) == (24, 109, 654)
    with pytest.raises(DataError, match="limit is 20"):
        cps.table()


@needs_shared
@pytest.mark.parametrize("precision", ["float", "xnor"])
@pytest.mark.parametrize(
    "name", ["5xp1", "9sym", "con1", "dekoder", "inc", "mytest", "rd53", "rd73", "squar5", "xor5"]
)
def test_real_plas_are_learned_exactly(command, name, precision):
    path = SHARED / "logic" / f"{name}.pla"
    command("train", path, "--precision", precision, "-o", "m")
    assert "100.00%" in command("eval", "m", path).out


def test_named_functions_and_expressions_from_the_command(command):
    assert "32 of 32 rows right" in command("train", "majority:5").out
    command("train", "C = A & !B; D = A | B", "-o", "m")
    assert command("predict", "m", "A or B").out.split() == [
        "prediction,prediction_2",
        "0,0",
        "0,1",
        "1,1",
        "0,1",
    ]
    assert xornet.load("majority5.safetensors").predict([[1, 0, 1, 0, 1]]).tolist() == [1]


@pytest.mark.parametrize(("inputs", "seed"), [(12, 1), (14, 2), (16, 0)])
def test_a_large_parity_is_learned_by_a_small_network(inputs, seed):
    model, x = xornet.train(f"parity:{inputs}", seed=seed, verbose=False), all_rows(inputs)
    np.testing.assert_array_equal(model.predict(x), x.sum(axis=1) % 2)
    assert int(model.layer_sizes.split("-")[1]) <= 128


def test_an_interrupted_search_keeps_its_best_network(command, monkeypatch):
    def run_once(fit):
        monkeypatch.setattr(Fit, "run", lambda _: signal.raise_signal(signal.SIGTERM))
        run(fit)

    run = Fit.run
    monkeypatch.setattr(Fit, "run", run_once)
    command("train", "majority:7", "--epochs", 1, "-o", "m", status=143)
    assert xornet.load("m-interrupted").layer_sizes == "7-7-1"


def test_a_network_that_is_too_small_names_the_wrong_rows_and_is_not_saved(command, tmp_path):
    result = command("train", "parity:3", "--hidden", 0, status=1)
    assert "Wrong in rows" in result.error
    assert "wrong" in result.out
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("content", "options", "answers"),
    [
        ("a,b,sum,carry\n1,1,0,1\n0,0,0,0\n0,1,1,0\n1,0,1,0\n", [], ["0,1", "0,0", "1,0", "1,0"]),
        ("0,0,0\n1,0,1\n1,1,0\n0,1,1\n", ["--target", 1], ["0", "1", "1", "0"]),
        ("a,b,c,y\n0,0,0,1\n0,1,1,0\n1,1,0,1\n", ["--task", "logic"], ["1", "0", "1"]),
    ],
)
def test_a_csv_is_a_truth_table_if_complete_or_declared(
    command, tmp_path, content, options, answers
):
    (tmp_path / "t.csv").write_text(content)
    assert "rows right" in command("train", "t.csv", *options, "-o", "m").out
    assert command("predict", "m", "t.csv").out.split()[1:] == answers
    assert "100.00%" in command("eval", "m", "t.csv").out


def test_the_report_names_the_inputs_that_an_expression_was_read_as(command):
    assert "3 inputs (a, b, c)" in command("train", "ab + bca").err
