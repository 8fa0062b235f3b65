"""A column means the same from every source, in training, in prediction and in every export."""

import base64
import csv
import dataclasses
import datetime
import io
import json
from typing import NamedTuple

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from exports import as_csv, in_c, in_node, in_onnxruntime, in_python

import xornet
from xornet import DataError, DataWarning, Model
from xornet.data.dataset import Hints
from xornet.data.tables import delimited, typed
from xornet.data.tables.encoding import encode, fit_column
from xornet.data.tables.inference import Survey
from xornet.data.tables.opening import open_table
from xornet.data.tables.training import read_table
from xornet.graph.graph import Graph, Scaling
from xornet.graph.interface import CLOCK, Column, Interface
from xornet.graph.layers import Activation
from xornet.playground.session import Session

N = np.arange(48) * 29 % 48
Y = N * 1.5 + 0.25
SECONDS = N * 4001 - 7200
SPANS = pd.to_timedelta(SECONDS, unit="s")
CLOCKS = [datetime.time(n // 2, n % 2 * 30) for n in N]
HOURS = pd.date_range("2024-01-01", periods=48, freq="3h")
# New York changes its clocks in the last third of these.
UTC = pd.date_range("2024-03-06 05:00", periods=48, freq="3h", tz="UTC")
ZONED = UTC.tz_convert("America/New_York")
CODES = (N % 5 + 1) * 10**10


def days(moments):
    return np.array((moments.tz_localize(None) - pd.Timestamp(0)) / pd.Timedelta(days=1))


class Case(NamedTuple):
    described: dict
    """Fields of the `Column` that training must find."""
    values: np.ndarray
    texts: list
    """As in a CSV file, and as the exports in C, Python and JavaScript get them."""
    frame: object = None
    """As in a data frame and in Parquet."""
    objects: object = None
    """As in records and in a workbook."""
    onnx: object = None
    others: tuple = ()
    """Other ways to give the same values to a trained model."""


def measure(form, unit, *others):
    texts = [[each.format(n) for n in N * 2.5] for each in (form, *others)]
    return Case({"unit": unit}, N * 2.5, texts[0], others=(N * 2.5, *texts[1:]))


CASES = {
    "kilograms": measure("{} kg", "kg", "{}KG", "{}\N{NO-BREAK SPACE}kgs"),
    "degrees": measure("{}°C", "°C", "{} ℃"),
    "area": measure("{} m2", "m2", "{} m²"),
    "volts": measure("{:.3e}eV", "eV"),
    "dollars": measure("${}", "$", "{} USD"),
    "plurals": Case({"unit": "years"}, N, [f"{n} year" + "s" * int(n != 1) for n in N]),
    "percent": Case({"unit": "%"}, N / 100, [f"{n}%" for n in N], others=(N / 100,)),
    "time of day": Case(
        {"unit": CLOCK},
        N * 1800,
        [f"{clock:%H:%M}" for clock in CLOCKS],
        CLOCKS,
        CLOCKS,
        others=([f"{clock:%I:%M %p}" for clock in CLOCKS], pd.to_timedelta(N * 30, unit="m")),
    ),
    "duration": Case(
        {"unit": CLOCK},
        SECONDS,
        list(map(str, SPANS)),
        SPANS.as_unit("ns"),
        SPANS.to_pytimedelta(),
        others=(
            SPANS.as_unit("s"),
            SPANS.as_unit("ms"),
            list(map(str, SPANS.to_pytimedelta())),
            [span.isoformat() for span in SPANS],
        ),
    ),
    "spelled duration": Case(
        {"unit": CLOCK},
        N * 300,
        [f"{n // 12}:{n % 12 * 5:02}:00" for n in N],
        others=([f"{n // 12} hrs, {n % 12 * 5} min" for n in N], [f"{n * 300}s" for n in N]),
    ),
    "whole days": Case(
        {"unit": "days"},
        N,
        [f"{n} days" for n in N],
        pd.to_timedelta(N, unit="D"),
        [datetime.timedelta(int(n)) for n in N],
        others=(N, list(np.array(N * 24, "m8[h]"))),
    ),
    "hours from midnight": Case(
        {"kind": "date", "utc_offset": None},
        days(HOURS),
        list(map(str, HOURS)),
        HOURS,
        [each if each.hour else each.date() for each in HOURS.to_pydatetime()],
        list(map(str, HOURS)),
        others=(list(np.array(HOURS, "M8[h]")),),
    ),
    "zoned": Case(
        {"kind": "date", "utc_offset": -300},
        days(UTC - pd.Timedelta(hours=5)),
        list(map(str, ZONED)),
        ZONED,
        onnx=list(map(str, UTC.tz_localize(None))),
        others=(
            UTC,
            list(UTC.tz_convert("Asia/Kolkata")),
            [f"{t:%Y-%m-%dT%H:%M}Z" for t in UTC],
            [f"{t:%Y-%m-%d %H:%M %Z}" for t in UTC.tz_convert("Europe/Berlin")],
        ),
    ),
    "numbered category": Case(
        {"kind": "category", "categories": tuple(str(n * 10**10) for n in range(1, 6))},
        N % 5,
        [f"{code}.0" if at == 3 else str(code) for at, code in enumerate(CODES)],
        pd.Categorical(CODES),
        CODES.astype(float),
        list(map(str, CODES)),
        others=(CODES, CODES.astype(float)),
    ),
}
SOURCES = ("csv", "workbook", "parquet", "frame", "index", "records")


def source(kind, case, folder):
    column = case.texts if case.frame is None else case.frame
    objects = list(case.texts if case.objects is None else case.objects)
    frame = pd.DataFrame({"y": Y, "x": column})
    if kind == "csv":
        return written(folder, [("y", "x"), *zip(Y, case.texts, strict=True)])
    if kind == "workbook":
        return workbook(folder, [("y", "x"), *zip(Y, objects, strict=True)])
    if kind == "parquet":
        frame.to_parquet(folder / "t.parquet")
        return folder / "t.parquet"
    if kind == "records":
        return [{"y": y, "x": x} for y, x in zip(Y, objects, strict=True)]
    return frame.set_index("x") if kind == "index" else frame


def written(folder, rows):
    (folder / "t.csv").write_text(as_csv(rows), "utf-8", newline="")
    return folder / "t.csv"


def workbook(folder, rows, hidden=()):
    book = openpyxl.Workbook()
    extra = book.create_sheet("Lists")
    extra.sheet_state = "hidden"
    for sheet, lines in (book.active, rows), (extra, hidden):
        for line in lines:
            sheet.append(line)
    book.save(folder / "t.xlsx")
    return folder / "t.xlsx"


def found(data, is_category=False, dates=None):
    """The last column, as training reads it."""
    with open_table(data, Hints(), ()) as sheet:
        (chunk,) = sheet.chunks
        cells = sheet.cells(chunk, sheet.width - 1)
    survey = Survey([cells], dates, ".")
    return (survey.as_categories if is_category else survey.read)("x", cells)


def echo(*columns, offset=0.0):
    """A model whose outputs are its inputs, less the offset."""
    inputs = sum(column.inputs for column in columns)
    scaling = Scaling(np.zeros(inputs) + offset, np.ones(inputs))
    graph = Graph.chain(inputs, [Activation("float32")], scaling=scaling)
    return Model(graph, Interface(columns=(*columns, Column("y", "target")), has_header=True))


def fitted(name, folder):
    """The column as training on the case's data frame leaves it, and the inputs that it must give."""
    case = CASES[name]
    column, _ = fit_column(found(source("frame", case, folder)), N)
    return dataclasses.replace(column, name=name), encode([(column, case.values.astype(float))])


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("name", CASES)
def test_each_source_gives_the_same_column(name, kind, tmp_path):
    case = CASES[name]
    data = source(kind, case, tmp_path)
    # These sources have no way to declare a category.
    is_told = "categories" in case.described and kind in ("csv", "workbook", "records")
    column, values = found(data, is_told)
    assert column == dataclasses.replace(column, **{"kind": "number", **case.described})
    np.testing.assert_allclose(values, case.values, rtol=1e-14)
    (rows,) = echo(column).read(data)
    np.testing.assert_allclose(rows.x[:, 0], case.values, rtol=1e-14)


@pytest.mark.parametrize("name", CASES)
def test_a_model_takes_other_spellings_and_single_records(name, tmp_path):
    case, (column, expected) = CASES[name], fitted(name, tmp_path)
    model = echo(column)
    for cells in case.texts, *case.others:
        for data, wanted in ({name: cells}, expected), ({name: cells[5]}, expected[5:6]):
            (rows,) = model.read(data)
            np.testing.assert_allclose(rows.x, wanted, rtol=1e-14, atol=1e-9)


@pytest.mark.parametrize("runner", [in_c, in_python, in_node, in_onnxruntime])
def test_each_export_reads_every_kind_of_column(runner, tmp_path):
    columns, parts = zip(*(fitted(name, tmp_path) for name in CASES), strict=True)
    expected = np.hstack(parts)
    echo(*columns, offset=expected[0]).save(tmp_path / "saved")
    cells = [case.texts for case in CASES.values()]
    if runner is in_onnxruntime:
        cells = [case.onnx or case.values.tolist() for case in CASES.values()]
    rows = list(map(list, zip(*cells, strict=True)))
    if runner is not in_onnxruntime:
        for row, moment in zip(rows[::2], UTC.tz_convert("Asia/Kolkata")[::2], strict=True):
            row[list(CASES).index("zoned")] = moment.isoformat()
    outputs = runner(xornet.load(tmp_path / "saved"), rows, tmp_path)[1]
    outputs = np.array(outputs, float).reshape(expected.shape)
    np.testing.assert_allclose(outputs, expected - expected[0], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("runner", [in_c, in_python, in_node])
@pytest.mark.parametrize(("unit", "cell"), [("kg", "10 lb"), (CLOCK, "13")])
def test_an_export_refuses_another_unit(runner, unit, cell, tmp_path):
    with pytest.raises(AssertionError, match=r"cannot be read|ValueError|RangeError"):
        runner(echo(Column("x", "number", unit=unit)), [[cell]], tmp_path)


@pytest.mark.parametrize("runner", [in_c, in_python, in_node, in_onnxruntime])
def test_an_export_finds_each_of_many_categories(runner, tmp_path):
    names = [f"{'ÉaZ'[n % 3]}{n * 7919 % 3000}x" for n in range(3000)]
    model = echo(Column("x", "category", (*names, "a", "A", "")))
    cells = [*names, *map(str.upper, names), "A", "a", "", "a1", "zz"]
    codes = runner(model, [[cell] for cell in cells], tmp_path)[1]
    assert np.float32(codes).ravel().tolist() == [*range(3000)] * 2 + [3001, 3000, 3002, -1, -1]


@pytest.mark.parametrize(
    "cells",
    [
        [f"{7000 + n}-VHV{chr(65 + n % 26)}G" for n in N],
        [f"{7000 + n}{chr(65 + n % 26)}HV" for n in N],
        [f"{n + 1}{'ABCDEF'[n % 6]}" for n in N],
        [f"{n + 1}{['st', 'nd', 'rd', 'th'][min(n % 10, 3)]}" for n in N],
        [f"{n:03}B" for n in N],
        ["6 months", "1 year", "2 years"] * 16,
        ["2WD", "4WD"] * 24 + ["AWD"],
        ["16:9", "4:3"] * 24,
    ],
)
def test_codes_are_no_measures(cells):
    assert found({"x": cells}).column.kind == "category"


@pytest.mark.parametrize(
    ("usual", "other", "cause"),
    [
        ("{} kg", "{} lb", "line 2.*'kg'.*'lb'"),
        ("{}km", "{}m", "'km'.*'m'"),
        ("{} mW", "{} MW", "'mW'.*'MW'"),
        ("${}", "€{}", r"'\$'.*'€'"),
        ("{}:30:00", "{}:30", "hours or minutes"),
    ],
)
def test_mixed_units_are_named(usual, other, cause):
    with pytest.raises(DataError, match=cause):
        found({"x": [(other if n % 3 == 2 else usual).format(n) for n in N]})


@pytest.mark.parametrize(
    ("unit", "cell", "cause"),
    [
        ("kg", "22 lb", "'kg'.*'lb'"),
        ("$", "£5", r"'\$'.*'£'"),
        (CLOCK, 13, "not a time"),
        (None, datetime.timedelta(hours=1), "is a duration"),
    ],
)
def test_a_model_refuses_another_unit(unit, cell, cause):
    with pytest.raises(DataError, match=cause):
        echo(Column("x", "number", unit=unit, seen_range=(0.0, 50.0))).predict({"x": cell})


def test_letters_are_a_duration_only_where_some_cell_has_two_parts():
    column, values = found(pd.DataFrame({"a": ["45m", "1h 5m", "2h", "1d3h", "90s"]}))
    assert (column.unit, values.tolist()) == (CLOCK, [2700, 3900, 7200, 97200, 90])
    column, values = found(pd.DataFrame({"a": ["45m", "5m", "2m"]}))
    assert (column.unit, values.tolist()) == ("m", [45, 5, 2])


@pytest.mark.parametrize(
    ("cells", "count"),
    [
        (["hid", "hId", "hod", "hOd", "hud"] * 4, 5),
        (["iPhone", "iPad"] * 9 + ["iphone", "ipad"], 2),
        (["iPhone", "iPad", "IPHONE", "Ipad"] * 5, 2),
        (["McKay", "mckay", "DeWitt", "dewitt"] * 5, 2),
    ],
)
def test_letter_case_parts_categories_only_where_it_is_meant(cells, count):
    column, values = found(pd.DataFrame({"x": cells}))
    assert len(column.categories) == count
    (rows,) = echo(column).read(pd.DataFrame({"x": cells}))
    np.testing.assert_array_equal(rows.x[:, 0], values)


def test_a_model_of_format_1_reads_as_it_learned():
    assert echo(Column("x", "number")).predict({"x": SPANS.as_unit("ms")[:1]}) == [-7_200_000]
    assert echo(Column("x", "date")).predict({"x": ZONED[:1]}) == days(ZONED[:1])
    clocks = Column("x", "category", ("00:30:00.000000", "00:00:00.000000"))
    assert echo(clocks).predict({"x": CLOCKS[0]}) == [1]
    assert echo(Column("x", "date", date_order="mdy")).predict({"x": "01.03.1970"}) == [59]


@pytest.mark.parametrize(
    ("cells", "dates", "expected"),
    [
        (["01.03.1970"], "mdy", [2]),
        (["01.03.1970"], "dmy", [59]),
        (["01.03.1970"], None, [59]),
        (["01.03.1970", "01.13.1970"], None, [2, 12]),
        (["01.03.1970", "13.01.1970"], "mdy", [59, 12]),
    ],
)
def test_dates_with_dots_follow_the_given_order(cells, dates, expected):
    column, values = found({"x": cells}, dates=dates)
    assert values.tolist() == expected
    assert echo(column).predict({"x": cells[0]}) == expected[:1]


def test_a_workbook_gives_a_visible_sheet_and_joins_texts_to_numbers(tmp_path):
    rows = [("y", "x"), (1, "1,5"), (2, 2.25), (3, 1.234), (4, "1.000,5"), (5, 7)]
    path = workbook(tmp_path, rows, hidden=[("y", "x"), *[(n, n) for n in range(50)]])
    column, values = found(path)
    assert values.tolist() == [1.5, 2.25, 1.234, 1000.5, 7]
    np.testing.assert_allclose(echo(column).predict(path), values, rtol=1e-6)
    assert len(next(echo(column).read(path, Hints(sheet="Lists"))).x) == 50


def test_an_index_in_even_steps_is_a_column_too(tmp_path, monkeypatch):
    monkeypatch.setattr(typed, "_CHUNK_CELLS", 10)
    frame = pd.DataFrame({"y": Y}, pd.RangeIndex(1900, 1996, 2, name="x"))
    frame.to_parquet(tmp_path / "t.parquet")
    for data in frame, tmp_path / "t.parquet":
        assert echo(Column("x", "number")).predict(data).tolist() == list(frame.index)


def test_a_target_declared_a_category_keeps_its_labels():
    frame = pd.DataFrame({"x": Y, "y": pd.Categorical(N // 3 * 7)})
    assert read_table(frame, "y", (), None, Hints()).labels == tuple(range(0, 112, 7))


PERCENT = Column("x", "number", unit="%", seen_range=(0.0, 0.4))
RANGED = Column("x", "number", fill=1.0, seen_range=(0.0, 10.0))
DATED = Column("x", "date", utc_offset=-300, seen_range=(0.0, 100.0))
STONES = Column("x", "category", ("", "None", "Stone"))


@pytest.mark.parametrize(
    ("column", "quiet", "doubtful", "remark"),
    [
        (RANGED, [-2.5, 12.5, None], [1, 12.6, 30], r"12.6 in 'x' \(it saw 0 to 10\)"),
        (RANGED, ["5"], ["5%"], "hundredths: 5% in 'x'"),
        (PERCENT, ["5%", 0.05], [5], "0% to 40%, and 5 without a % sign is 500%"),
        (DATED, ["1970-02-01 00:00Z"], ["1971-01-01 00:00Z"], "1970-01-01 to 1970-04-11"),
        (DATED, ["1970-02-01 00:00Z"], ["1970-02-01 00:00"], "UTC-05:00 in 'x'"),
        (STONES, ["STONE"], ["Wood", "Straw"], "not learned count as none: 'Wood' in 'x'"),
        (STONES, ["None", None], ["Stone", np.nan], "'None' in 'x'.*keep_default_na"),
    ],
)
def test_a_doubt_is_one_warning(column, quiet, doubtful, remark):
    echo(column).predict({"x": quiet})
    with pytest.warns(DataWarning, match=remark) as caught:
        echo(column).predict({"x": doubtful})
    assert len(caught) == 1


@pytest.fixture(params=[2**22, 40, 7])
def block(request, monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_ROWS", 5)
    monkeypatch.setattr(delimited, "_BLOCK", request.param)


REPORT = [("day", "x", "y"), *((f"2020-01-{n % 28 + 1:02}", int(n), int(n)) for n in N)]
TOTALS = ("Total", 1128, 1128)


def test_a_row_of_totals_is_left_out_by_every_command(command, block, tmp_path):
    path, remark = written(tmp_path, [*REPORT, TOTALS, (), ()]), "Left out line 50, a total."
    echo(Column("x", "number", seen_range=(0.0, 1.0))).save("m")
    result = command("predict", "m", path)
    assert result.out.split()[1:] == list(map(str, N))
    assert result.err.startswith(remark)
    assert result.err.count("far outside") == 1
    result = command("eval", "m", path, "--json")
    assert (json.loads(result.out)["rows"], remark in result.err) == (48, True)
    assert read_table(path, "y", (), None, Hints()).remarks == [remark]
    content = base64.b64encode(path.read_bytes()).decode()
    reply = Session().answer({"type": "upload", "content": content})
    assert (reply["remarks"], reply["columns"][0]["is_number"]) == ([remark], True)


def test_totals_end_any_source_but_a_category_called_total_stays(tmp_path):
    frame = pd.DataFrame([*REPORT[1:], TOTALS], columns=REPORT[0])
    for data in frame, pa.table(frame), workbook(tmp_path, [*REPORT, TOTALS]):
        with pytest.warns(DataWarning, match="a total"):
            assert len(echo(Column("x", "number")).predict(data)) == 48
    brands = echo(Column("x", "category", ("Shell", "Total")))
    assert brands.predict({"x": ["Shell", "Total"]}).tolist() == [0, 1]
    assert found({"x": ["Shell", "Total", "Total"]}).values.tolist() == [0, 1, 1]


@pytest.mark.parametrize("header", [["a,b,c,out"], []])
def test_a_truth_table_may_end_its_lines_with_commas(command, header, tmp_path):
    lines = header + [",".join(f"{n:03b}{n.bit_count() % 2}") for n in range(8)]
    (tmp_path / "t.csv").write_text("".join(f"{line},\n" for line in lines))
    command("train", "t.csv", "-o", "m")
    assert xornet.load("m").interface.task == "logic"
    assert command("predict", "m", "t.csv").out.split()[1:] == list("01101001")


def test_kept_columns_come_first_and_as_text(command, block, tmp_path):
    names = ["=1+1", "-5", "-x", 'a "b", c', "", "NA", "@sum", "two\nlines"] * 3
    rows = [(f"0{at}.50", name) for at, name in enumerate(names)]
    echo(Column("x", "number")).save("m")
    out = command("predict", "m", written(tmp_path, [("x", "Name"), *rows]), "--keep=name,1").out
    assert list(csv.reader(io.StringIO(out))) == [
        ["Name", "x", "prediction"],
        *(["'" * (name in ("=1+1", "-x", "@sum")) + name, x, f"{float(x):g}"] for x, name in rows),
    ]
    assert "'Name'" in command("predict", "m", "t.csv", "--keep=Nme", status=1).error
    assert "for a table" in command("predict", "m", "xor", "--keep=x", status=2).error
    empty = written(tmp_path, [("x", "Name")])
    assert command("predict", "m", empty, "--keep=Name").out == "Name,prediction\n"
