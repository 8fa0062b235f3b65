"""Training on tables, and predicting from raw rows."""

import io
import json
import sys

import numpy as np
import pandas as pd
import pytest
from support import SHARED, needs_shared

import xornet
from xornet import DataError, SettingError

QUICK = {"epochs": 30, "verbose": False}


def shop(rows=400):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "price": random.normal(50, 10, rows).round(2),
            "colour": random.choice(["red", "blue", None], rows),
        }
    )
    frame["sold"] = np.where((frame["price"] < 50) ^ (frame["colour"] == "red"), "yes", "no")
    frame.loc[::17, "price"] = np.nan
    return frame


@pytest.fixture(scope="module")
def model():
    return xornet.train(shop(), target="sold", verbose=False)


def test_the_report_says_what_was_inferred_and_gives_a_baseline(command):
    frame = shop().assign(
        customer_id=np.random.default_rng(0).permutation(400) * 7,
        shop="Main",
        note=[f"called on day {n} about it" for n in range(400)],
        day=pd.date_range("2020-01-01", periods=400),
        invoice=lambda frame: frame["sold"].map({"yes": "sent", "no": "none"}),
    )
    frame.to_csv("shop.csv", index=False)
    result = command("train", "shop.csv", "--target", 3, "--epochs", 20)
    for part in (
        "Target: 'sold', column 3: 2 classes",
        "Numbers: price (24 missing)",
        "Dates: day",
        "customer_id (an ID), shop (constant), note (free text)",
        "'invoice' alone gives the target away",
    ):
        assert part in result.err
    assert "on 80 held-out rows; as a baseline, the commonest class gives" in result.out
    assert (
        "gives the target away"
        not in command(
            "train", "shop.csv", "--target=SOLD", "--ignore", "invoice,day", "--epochs=1"
        ).err
    )


@pytest.mark.parametrize("precision", ["float", "binary-weight", "xnor"])
def test_every_precision_learns_and_survives_saving(command, precision):
    shop().to_csv("shop.csv", index=False)
    command("train", "shop.csv", "--target", "sold", "--precision", precision, "-o", "m")
    assert json.loads(command("eval", "m", "shop.csv", "--json").out)["accuracy"] > 0.9
    assert precision in command("show", "m").out


@pytest.mark.parametrize(
    "labels",
    [("no", "yes"), ("007", "7"), ("None", "Some"), ("1.0", "2.50"), ("EU", "NA"), ("A", "a")],
)
def test_labels_come_back_as_spelled(command, labels):
    lines = [f"{n % 2 + n / 1000},{labels[n % 2]}\n" for n in range(60)]
    with open("t.csv", "w") as file:
        file.writelines(["x,y\n", *lines])
    command("train", "t.csv", "--target", "y", "-o", "m")
    assert command("predict", "m", "t.csv").out.split() == ["prediction", *labels * 30]
    assert "100.00%" in command("eval", "m", "t.csv").out


def test_row_order_ids_and_constants_change_nothing():
    frame = shop()
    other = frame.sort_values("sold").assign(id=range(1, 401), unit="kg")
    first, second = (
        xornet.train(data, "sold", threads=threads, **QUICK)
        for data, threads in ((frame, 1), (other, 2))
    )
    np.testing.assert_array_equal(first.predict_proba(frame), second.predict_proba(frame))


@pytest.mark.filterwarnings("ignore::xornet.DataWarning")
def test_columns_may_be_reordered_added_or_lack_the_target(model):
    frame = shop()
    expected = model.predict(frame)
    assert (expected == frame["sold"]).mean() > 0.93
    for data in (
        frame[["colour", "price"]].assign(extra=1),
        frame.to_numpy(),
        frame.to_numpy()[:, :2],
    ):
        np.testing.assert_array_equal(model.predict(data), expected)
    chances = model.predict_proba(
        [{"price": 30, "colour": "unheard of"}, {"price": None, "colour": "RED"}]
    )
    np.testing.assert_allclose(chances.sum(axis=1), [1, 1], rtol=1e-5)
    assert model.predict(frame[:0]).shape == (0,)
    with pytest.raises(DataError, match="lacks the column 'colour'"):
        model.predict(frame[["price", "sold"]])


def test_standard_input_serves_both_commands(command, monkeypatch):
    def feed(frame):
        pipe = io.BytesIO(frame.to_csv(index=False).encode())
        pipe.seekable = lambda: False
        monkeypatch.setattr(sys, "stdin", type("Pipe", (), {"buffer": pipe}))

    feed(shop())
    assert "model.safetensors" in command("train", "-", "--target", "sold", "--epochs", 2).out
    feed(shop()[:5].drop(columns="sold"))
    assert len(command("predict", "model.safetensors", "-").out.split()) == 6


def test_large_offsets_cost_nothing():
    x = np.random.default_rng(0).uniform(-1, 1, 500)
    small = pd.DataFrame({"x": x, "y": x**2})
    large = pd.DataFrame({"x": 1.7e9 + 50 * x, "y": 200_000 + 1000 * x**2})
    errors = [
        (xornet.train(frame, "y", verbose=False).predict(frame) - frame["y"]).std()
        / frame["y"].std()
        for frame in (small, large)
    ]
    assert max(errors) < 0.06


def test_a_weekly_rhythm_is_found_in_dates():
    days = pd.date_range("2021-01-01", periods=700)
    frame = pd.DataFrame({"day": days, "is_weekend": days.day_of_week >= 5})
    np.testing.assert_array_equal(
        xornet.train(frame[:600], "is_weekend", verbose=False).predict(frame[600:]),
        frame["is_weekend"][600:],
    )


def test_a_model_of_arrays_takes_a_table_too(command):
    command("train", "xor", "-o", "m")
    with open("rows.csv", "w") as file:
        file.write("B,A,xor\n0,1,1\n1,1,0\n")
    assert command("predict", "m", "rows.csv").out.split() == ["prediction", "1", "0"]
    assert "100.00%" in command("eval", "m", "rows.csv").out


def test_ctrl_c_keeps_the_networks_begun():
    def interrupt(progress):
        if progress.epochs_done:
            raise KeyboardInterrupt

    from xornet.workflow import Options, start

    job = start(shop(), Options(target="sold", epochs=10**5), interrupt)
    with pytest.raises(KeyboardInterrupt):
        job.run()
    assert set(job.model().predict(shop())) <= {"yes", "no"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "Give the target.*price, colour, sold"),
        ({"target": "sodl"}, "Did you mean 'sold'"),
        ({"target": "sold", "ignore": ["price", 2]}, "no column to learn from"),
        ({"target": "sold", "task": "regression"}, "not a number"),
        ({"target": "price", "task": "classification"}, "too many"),
    ],
)
def test_a_wrong_choice_names_its_cause(options, cause):
    with pytest.raises((DataError, SettingError), match=cause):
        xornet.train(shop(), **options)


@needs_shared
@pytest.mark.parametrize(
    ("name", "target", "rows"),
    [
        ("winequality-white.csv", "quality", 4898),
        ("winequality-red.csv", "quality", 1599),
        ("bank-additional.csv", "y", 4119),
        ("letter-recognition.data", 1, 20_000),
        ("concrete.csv", "strength", 1030),
        ("abalone.csv", 9, 4177),
        ("auto-mpg.data", 1, 398),
        ("penguins.csv", "species", 344),
        ("penguins_raw.csv", "Species", 344),
    ],
)
def test_real_tables_train_and_predict_as_they_are(command, name, target, rows):
    path = SHARED / "tables" / name
    command("train", path, "--target", target, "--epochs", 8, "-o", "m")
    assert len(command("predict", "m", path).out.splitlines()) == rows + 1
    scores = json.loads(command("eval", "m", path, "--json").out)
    assert scores.get("accuracy", scores.get("r2")) > 0.5


def test_copies_of_a_row_do_not_give_the_held_out_rows_away(command):
    random = np.random.default_rng(0)
    noise = pd.DataFrame(random.random((150, 4))).add_prefix("x")
    pd.concat([noise.assign(y=random.choice(["a", "b"], 150))] * 4).to_csv("t.csv", index=False)
    result = command("train", "t.csv", "--target", "y")
    assert "450 repeated rows" in result.err
    assert float(result.out.split()[2].rstrip("%")) < 75


def test_twins_among_a_few_categories_are_no_copies(command):
    frame = pd.DataFrame(np.random.default_rng(0).choice(["a", "b", "c"], (400, 3))).add_prefix("x")
    frame.assign(y=frame["x0"] == frame["x1"]).to_csv("t.csv", index=False)
    result = command("train", "t.csv", "--target", "y")
    assert "repeat" not in result.err
    assert "100.00% on 80" in result.out


@pytest.mark.parametrize(
    ("header", "target"), [("2019,2020,2021", 3), ("2019,2020,2021", 2021), ("17,4.5,90", 90)]
)
def test_a_header_of_numbers_is_no_row(header, target, command):
    rows = np.random.default_rng(0).random((50, 3))
    np.savetxt("t.csv", rows, "%.3f", ",", header=header, comments="")
    assert (
        "Read 50 rows"
        in command("train", "t.csv", "--target", target, "--epochs", 1, "-o", "m").err
    )
    assert command("predict", "m", "t.csv").out.count("\n") == 51


def test_an_empty_target_and_a_target_apart_are_named():
    with pytest.raises(DataError, match="target 'sold' is empty"):
        xornet.train(shop().assign(sold=""), "sold")
    x, y = np.ones((20, 3)), np.ones(20)
    for arguments in (x, y), [(x, y)]:
        with pytest.raises(SettingError, match="X and y apart"):
            xornet.train(*arguments)


def test_a_first_row_in_even_steps_is_a_row(command):
    rows = np.random.default_rng(0).integers(100, 256, (50, 3))
    rows[0] = 200, 150, 100
    np.savetxt("t.csv", rows, "%d", ",")
    assert "Read 50 rows" in command("train", "t.csv", "--target", 3, "--epochs", 1).err


@pytest.mark.filterwarnings("ignore::xornet.DataWarning")
def test_a_damaged_parquet_file_gives_answers_or_an_error(model, tmp_path):
    random, whole, refused = np.random.default_rng(0), shop(50).to_parquet(), 0
    for _ in range(300):
        content, at = bytearray(whole), random.integers(4, len(whole) - 12)
        content[at : at + 4] = random.bytes(4)
        (tmp_path / "t.parquet").write_bytes(content)
        try:
            assert set(model.predict(tmp_path / "t.parquet")) <= {"yes", "no"}
        except DataError:
            refused += 1
    assert refused > 30
