"""One table in many forms gives the same columns, for training and for prediction."""

import csv
import datetime
import gzip
import io
import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

import xornet
from xornet import DataError, XornetError
from xornet.data.dataset import Hints
from xornet.data.tables import delimited
from xornet.data.tables.training import read_table

HEADER = ["size", "mass", "town", "seen", "kind"]
RANDOM = np.random.default_rng(0)
ROWS = [
    [
        None if index == 7 else round(RANDOM.normal(0, 20), 1),
        int(RANDOM.integers(500, 9000)),
        ["Zürich", "São Paulo", "Genève"][index % 3],
        datetime.date(2020, 1, 1) + datetime.timedelta(int(RANDOM.integers(900))),
        ["yes", "no"][index % 2],
    ]
    for index in range(60)
]


def text(separator=",", header=HEADER, number=str, date=str, word=str, missing="", **options):
    def spelled(cell):
        spell = {str: word, datetime.date: date}.get(type(cell), number)
        return missing if cell is None else spell(cell)

    csv.writer(out := io.StringIO(), delimiter=separator, lineterminator="\n", **options).writerows(
        [header] * bool(header) + [map(spelled, row) for row in ROWS]
    )
    return out.getvalue()


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def aligned(content):
    return "".join(
        "".join(f"{cell:>14}" for cell in line.split(",")) + "\n" for line in content.splitlines()
    )


CLEAN = text()
FORMS = {
    **{
        f"separator {name}": text(mark)
        for name, mark in {"tab": "\t", "semicolon": ";", "bar": "|"}.items()
    },
    **{
        encoding: CLEAN.encode(encoding)
        for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")
    },
    **{f"missing {token}": text(missing=token) for token in ("?", "NA", "n/a", "NaN", "-", "#N/A")},
    **{
        f"date {form}": text(date=lambda day, form=form: day.strftime(form))
        for form in (
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y",
            "%b %d, %Y",
            "%d-%b-%y",
            "%Y/%m/%d 00:00",
            "%Y-%m-%dT00:00:00Z",
        )
    },
    "spaces": text(" ", missing="?"),
    "gzip": gzip.compress(CLEAN.encode()),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "padded": text(quoting=csv.QUOTE_ALL).replace(",", " , "),
    "aligned": aligned(text(missing="?")),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in the data": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "title": "Title,,,,\nExported 2024-01-05\n\n,,,,\n" + CLEAN,
    "sep line": "sep=;\n" + text(";"),
    "commented header": "# " + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n  \n", 5) + ",,,,\n",
    "header in capitals": text(header=[f" {name.upper()} " for name in HEADER]),
    "words in capitals": text(word=str.upper),
    "decimal commas": text(";", number=lambda n: str(n).replace(".", ",")),
    "german": text(";", number=german),
    "quoted german": text(number=german),
    "thousands": text(number="{:,}".format),
    "french": text("\t", number=lambda n: german(n).replace(".", "\u202f").replace("-", "−")),
    "money": text(number=lambda n: f"${n:,.2f}" if n >= 0 else f"(${-n:,.2f})"),
    "exponents": text(number="{:+E}".format),
}


def saved(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


def read(data, target="kind", **hints):
    return read_table(data, target, (), None, Hints(**hints))


def assert_as_clean(data, model, tmp_path, target="kind"):
    clean = saved(tmp_path, CLEAN, "clean.csv")
    found, expected = read(data, target), read(clean)
    np.testing.assert_array_equal(found.y, expected.y)
    for (column, values), (wanted, wanted_values) in zip(
        found.features, expected.features, strict=True
    ):
        assert column.kind == wanted.kind
        assert [name.lower() for name in column.categories] == [
            name.lower() for name in wanted.categories
        ]
        np.testing.assert_array_equal(values, wanted_values)
    np.testing.assert_array_equal(model.predict_proba(data), model.predict_proba(clean))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return xornet.train(
        saved(tmp_path_factory.mktemp("model"), CLEAN), "kind", hidden=[8], epochs=3
    )


@pytest.mark.parametrize("form", FORMS)
def test_a_resaved_table_reads_as_the_clean_one(form, model, tmp_path):
    assert_as_clean(saved(tmp_path, FORMS[form]), model, tmp_path)


def test_other_containers_read_as_the_clean_table(model, tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    frame.to_parquet(tmp_path / "t.parquet")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"Read me": ["Notes"]}).to_excel(book, sheet_name="About", index=False)
        frame.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    typed = frame.astype({"town": "category", "seen": "datetime64[ns]", "mass": "Int64"})
    for data in tmp_path / "t.parquet", tmp_path / "t.xlsx", frame, typed, frame.to_dict("records"):
        assert_as_clean(data, model, tmp_path)
    assert_as_clean(saved(tmp_path, text(header=None)), model, tmp_path, target=5)
    assert model.predict_proba(ROWS[3][:4]).tolist() == model.predict_proba(frame.iloc[3]).tolist()


def test_blocks_may_end_anywhere(model, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_ROWS", 20)
    monkeypatch.setattr(delimited, "_BLOCK", 50)
    assert_as_clean(
        saved(tmp_path, text(";", number=german, word=lambda word: word + "\n")), model, tmp_path
    )


def test_semicolons_with_decimal_commas(tmp_path):
    first, second = read(saved(tmp_path, "a;b\n2,6;11,9\n3;1,5\n"), "b").columns
    assert (first.values.tolist(), second.values.tolist()) == ([2.6, 3], [11.9, 1.5])


def test_a_text_column_full_of_semicolons_does_not_change_the_separator(tmp_path):
    content = "a,b\n" + "".join(f'{n % 7},"x;{n % 2}"\n' for n in range(30))
    assert read(saved(tmp_path, content), "b").labels == ("x;0", "x;1")


def replaced(line, change):
    lines = CLEAN.splitlines()
    lines[line - 1] = change(lines[line - 1])
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (replaced(12, lambda line: line + ",extra"), "line 12: 6 cells"),
        (replaced(2, lambda line: line + ",extra"), "line 2: 6 cells"),
        (replaced(61, lambda line: line[:7]), "line 61: 2 cells"),
        (replaced(9, lambda line: line.replace(",no", ',"no')), "line 9: a quote is not closed"),
        (
            replaced(30, lambda line: "1O" + line[line.index(",") :]),
            "line 30, column 'size': '1O' is not a number",
        ),
        (replaced(30, lambda line: '"1,5"' + line[line.index(",") :]), "line 30.*decimal mark"),
        (replaced(30, lambda line: "inf" + line[line.index(",") :]), "line 30.*infinite"),
        (replaced(30, lambda line: re.sub(r"-\d\d-\d\d", "-02-30", line)), "line 30.*not a date"),
        (text(date=lambda day: f"{day.day % 12 + 1}/{day.month}/2020"), "dmy or mdy"),
        ("", "empty"),
        (",".join(HEADER), "no rows|lacks"),
        (bytes(range(256)), "not text"),
        (gzip.compress(CLEAN.encode())[:-20], "cut short"),
        (b"PAR1junk", "damaged"),
        (b"PK\x03\x04junk", "workbook"),
    ],
    ids=range(15),
)
def test_what_cannot_be_read_names_its_cause(content, cause, model, tmp_path):
    path = saved(tmp_path, content)
    with pytest.raises(DataError, match=cause):
        read(path)
    if "no rows" not in cause and "decimal" not in cause:
        with pytest.raises(DataError, match=cause):
            model.predict(path)


def test_one_row_is_read_as_the_training_file_was(tmp_path):
    day_first = text(";", number=german, date=lambda day: day.strftime("%d/%m/%Y"))
    model = xornet.train(saved(tmp_path, day_first), "kind", hidden=[8], epochs=3)
    path = saved(tmp_path, "size;mass;town;seen\n1,250;1.250;zürich;02/01/1970\n")
    with pytest.warns(xornet.DataWarning, match="far outside"):
        (rows,) = model.read(path)
    assert rows.x[0, :5].tolist() == [1.25, 0, 1250, 2, 1]


@pytest.mark.filterwarnings("ignore::xornet.DataWarning")
def test_damaged_text_gives_a_table_or_an_error(model, tmp_path):
    random, content = np.random.default_rng(1), CLEAN.encode()[:600].rpartition(b"\n")[0]
    accepted = 0
    for _ in range(300):
        damaged = bytearray(content)
        for at in random.integers(len(content), size=3):
            damaged[at] = random.choice(list(b'",;\t\n\r \0\xff-.e9'))
        for use in read, model.predict:
            with suppress(XornetError):
                use(saved(tmp_path, damaged))
                accepted += 1
    assert 0 < accepted < 600
