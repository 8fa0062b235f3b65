"""The roles of a table's columns, and which rows are held out."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from support import SHARED, blobs, needs_shared

import xornet
from xornet import DataError, SettingError
from xornet.data.dataset import Hints
from xornet.data.tables.roles import Roles
from xornet.data.tables.training import make_table, read_table
from xornet.evaluation import score_table
from xornet.workflow import Options, start
from xornet.workflow.splitting import split
from xornet.workflow.table_fit import TableFit
from xornet.workflow.ties import find_date, find_repeating_id


def read(frame, target="y", ignore=(), task=None, **roles):
    return read_table(frame, target, ignore, task, Hints(), Roles(**roles))


def patients(count=100, visits=8):
    """The inputs tell the patient, and say nothing else of the target."""
    random = np.random.default_rng(0)
    who = random.permutation(np.repeat(np.arange(count), visits))
    x = random.normal(size=(count, 5))[who] + random.normal(size=(len(who), 5)) * 0.05
    sick = random.choice(["no", "yes"], count)[who]
    return pd.DataFrame(x).add_prefix("x").assign(patient=[f"P{n}" for n in who], y=sick)


def stores(count=100):
    random = np.random.default_rng(0)
    store, z = random.integers(count, size=1000), random.normal(size=1000)
    y = random.normal(size=count)[store] * 10 + z
    return pd.DataFrame({"store": [f"S{n}" for n in store], "z": z, "y": y})


def trend(rows=600):
    random = np.random.default_rng(0)
    x, drift = random.normal(size=rows), 20 * np.sin(np.arange(rows) / rows * 6)
    days = pd.date_range("2020-01-01", periods=rows)
    return pd.DataFrame({"day": days, "x": x, "y": x + drift}).sample(
        frac=1, random_state=0, ignore_index=True
    )


def figures(name, text):
    return [float(each) for each in re.findall(rf"{name} (-?[\d.]+)", text)]


def test_groups_are_held_out_whole_and_are_no_input(command):
    frame = patients()
    rows = split(read(frame, group="patient"))
    assert set(frame["patient"][rows.kept]).isdisjoint(frame["patient"][rows.held])
    assert len(rows.held) == 160
    assert frame.groupby(rows.groups)["patient"].nunique().tolist() == [1] * 100
    frame.to_csv("t.csv", index=False)
    report = command("train", "t.csv", "--target", "y", "--group", "patient", "-o", "m").out
    (accuracy,) = figures("accuracy", report)
    assert accuracy < 75
    assert len(xornet.load("m").predict(frame.drop(columns="patient"))) == 800


@pytest.mark.parametrize("sizes", [[50, 50], [900, 50, 50], [300] + [7] * 100])
def test_uneven_groups_leave_most_rows_to_learn_from(sizes):
    group = np.repeat(np.arange(len(sizes)), sizes)
    x = np.random.default_rng(0).random(len(group))
    rows = split(read(pd.DataFrame({"g": group, "x": x, "y": x}), group="g"))
    assert len(group) / 10 <= len(rows.held) <= len(rows.kept)


@pytest.mark.parametrize("is_date", [True, False])
def test_the_latest_rows_are_held_out_and_time_stays_an_input(is_date):
    frame = trend()
    if not is_date:
        frame["day"] = frame["day"].rank().astype(int)
    table = read(frame, time="day")
    rows = split(table)
    assert frame["day"][rows.kept].max() < frame["day"][rows.held].min()
    assert len(rows.held) == 120
    assert set(np.diff(rows.groups[frame["day"].argsort()])) == {0, 1}
    assert [found.column.name for found in table.features] == ["day", "x"]
    ignoring = read(frame, ignore=["day"], time="day")
    assert [found.column.name for found in ignoring.features] == ["x"]
    assert set(split(ignoring).held) == set(rows.held)


def test_with_a_group_and_a_time_the_groups_that_start_last_are_held_out():
    frame = patients()
    frame["t"] = frame["patient"].str[1:].astype(int) + frame.groupby("patient").cumcount()
    held = split(read(frame, group="patient", time="t")).held
    assert set(frame["patient"][held]) == {f"P{n}" for n in range(80, 100)}


@pytest.mark.parametrize("roles", [{}, {"group": "patient"}, {"time": "t"}, {"weight": "t"}])
def test_the_split_does_not_depend_on_the_order_of_the_rows(roles):
    frame = pd.concat([patients(), patients()[:100]], ignore_index=True)
    frame["t"] = np.arange(900) % 47 + 1
    frame.loc[::9, "patient"] = None
    first, second = (
        each.iloc[split(read(each, **roles)).held].reset_index(drop=True)
        for each in (frame, frame.sample(frac=1, random_state=0))
    )
    pd.testing.assert_frame_equal(first, second)


@pytest.mark.parametrize("copies", [900, 3300, 8000])
def test_many_copies_of_a_row_leave_a_fifth_held_out(copies):
    for seed in range(8):
        values = np.random.default_rng(seed).random((11_000, 4))
        values[:copies] = values[0]
        rows = split(make_table(values[:, :3], values[:, 3]))
        assert len(rows.held) == 2200
        assert rows.held.min() >= copies
        assert len(set(rows.groups[:copies])) == 1


@pytest.mark.parametrize("form", ["ignored", "input", "integer", "sorted integer", "left out"])
def test_a_repeating_id_brings_the_score_on_unseen_ones(command, form):
    frame = patients(300, 2)[:550] if form == "left out" else patients()
    if "integer" in form:
        frame = frame.sort_values("y") if "sorted" in form else frame
        frame["patient"] = pd.factorize(frame["patient"])[0] + 1000
    frame.to_csv("t.csv", index=False)
    ignore = ["--ignore", "patient"] if "ignored" in form or "sorted" in form else []
    report = command("train", "t.csv", "--target", "y", *ignore).out
    first, unseen = figures("accuracy", report)
    assert unseen < 70 < first
    assert "Believe this score for a new 'patient'" in report


def test_a_few_ids_with_many_rows_each_are_found():
    found, is_category = find_repeating_id(read(patients(15, 200)))
    assert (found.column.name, is_category) == ("patient", False)


def test_a_category_gets_both_scores_with_what_each_is_for(command):
    stores().to_csv("t.csv", index=False)
    report = command("train", "t.csv", "--target", "y").out
    assert "Believe the first score for rows with a 'store' that is in the table" in report
    assert find_repeating_id(read(stores(), ignore=["store"])) is None
    assert find_repeating_id(read(stores(12))) is None


def test_a_date_brings_the_score_on_the_latest_rows(command):
    frame = trend()
    frame.insert(0, "born", frame["day"].to_numpy()[::-1])
    frame.to_csv("t.csv", index=False)
    report = command("train", "t.csv", "--target", "y").out
    first, latest = figures("R²", report)
    assert latest < 0.5 < 0.9 < first
    assert "the latest by 'day'" in report
    assert "Believe this score for later dates" in report
    frame.assign(y=frame["x"] + frame["x"].to_numpy()[::-1]).to_csv("t.csv", index=False)
    assert "believe the first score" in command("train", "t.csv", "--target", "y").out


def test_measurements_cost_no_trial(monkeypatch):
    monkeypatch.delattr(TableFit, "trial")
    random = np.random.default_rng(0)
    age = random.integers(18, 90, 1000)
    frame = pd.DataFrame({"age": age, "years": age - random.integers(18, 22, 1000), "y": age**1.5})
    job = start(frame, Options(target="y", epochs=2))
    job.run()
    assert len(figures("R²", job.verdict(job.model()))) == 1


@needs_shared
def test_the_suite_costs_no_trial_and_keeps_its_classes():
    paths = sorted((SHARED / "suite").glob("*.csv.gz"))
    assert paths
    for path in paths:
        table = read(path, "target")
        assert (find_repeating_id(table), find_date(table)) == (None, None), path
        assert table.labels or path.name[0].isdigit(), path


def test_an_ignored_column_may_be_unreadable():
    frame = stores().assign(bad=[*map(str, range(999)), "oops"])
    assert len(read(frame, ignore=["bad"]).features) == 2


def test_test_rows_are_scored_with_the_saved_model_and_not_learned(command):
    frame = trend()
    frame[:500].to_csv("a.csv", index=False)
    frame[500:].assign(y=1000).to_csv("b.csv", index=False)
    report = command("train", "a.csv", "--target", "y", "--test", "b.csv", "-o", "m").out
    assert f"Test {command('eval', 'm', 'b.csv').out.strip()} of b.csv" in report
    assert xornet.load("m").predict("b.csv").max() < 50


def test_test_rows_are_weighted_if_they_have_weights(caplog):
    frame = trend().assign(w=np.arange(600) % 4)
    test = frame[500:]
    for data, weights in (test, test["w"]), (test.drop(columns="w"), None):
        model = xornet.train(frame[:500], "y", weight="w", test=data, epochs=5)
        expected = np.average(abs(model.predict(test) - test["y"]), weights=weights)
        assert figures("MAE", caplog.text)[-1] == pytest.approx(expected, rel=1e-3)
        scores = score_table(model, data, Hints())
        assert (scores["mae"], scores["weighted"]) == (pytest.approx(expected), weights is not None)


@pytest.mark.parametrize(
    ("test", "cause"),
    [
        ("absent.csv", "a table in a file"),
        (trend().drop(columns="x"), "lacks the column 'x'"),
        (trend().drop(columns="y"), "lacks the column 'y'"),
        (trend().assign(x="tall"), "'tall'"),
        (trend().assign(y=np.nan), "No row"),
        (trend().assign(w=-1), "negative"),
    ],
)
def test_bad_test_rows_are_refused_before_training(test, cause):
    with pytest.raises(DataError, match=cause):
        start(trend().assign(w=1), Options(target="y", weight="w", test=test))


def test_rows_of_weight_0_are_left_out_with_their_classes():
    frame = patients().assign(w=np.arange(800) % 4)
    frame.loc[frame["w"] == 0, "y"] = "maybe"
    table = read(frame, weight="w")
    assert table.remarks == ["Left out 200 rows of weight 0."]
    assert table.labels == ("no", "yes")
    assert table.weights.tolist() == [1, 2, 3] * 200
    assert "w" not in [found.column.name for found in table.features]


def test_held_out_scores_are_weighted(command):
    random = np.random.default_rng(0)
    x, is_noise = random.normal(size=800), np.arange(800) % 5 == 0
    y = np.where((x > 0) ^ is_noise, "a", "b")
    pd.DataFrame({"x": x, "y": y, "w": np.where(is_noise, 1e-4, 1)}).to_csv("t.csv", index=False)
    report = command("train", "t.csv", "--target", "y", "--weight", "w").out
    assert figures("accuracy", report)[0] > 92


@pytest.mark.parametrize(
    ("weight", "cause"),
    [
        (-1, "line 4.*negative"),
        (None, "line 4.*no weight"),
        ("heavy", "'heavy'"),
        (np.inf, "'inf'"),
    ],
)
def test_a_bad_weight_is_named(weight, cause):
    with pytest.raises(DataError, match=cause):
        read(trend().assign(w=[1, 2, 3, weight, *range(1, 597)]), weight="w")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"group": "y"}, "'y' is the target, so it cannot be the group"),
        ({"ignore": "y"}, "cannot be ignored"),
        ({"group": "z", "weight": "z"}, "cannot be the weight"),
        ({"categories": "z", "ignore": "z"}, "cannot be ignored"),
        ({"time": "store"}, "dates or numbers"),
        ({"weight": "store"}, "must all be numbers"),
        ({"weight": "zero"}, "weight above 0"),
        ({"group": "zero"}, "two different values"),
        ({"time": "zero"}, "two different values"),
        ({"group": "stroe"}, "Did you mean 'store'"),
    ],
)
def test_a_wrong_role_names_its_cause(options, cause):
    with pytest.raises((DataError, SettingError), match=cause):
        xornet.train(stores().assign(zero=0), "y", **options)


def test_declared_categories_are_neither_numbers_nor_ids():
    frame = trend(60).assign(code=np.arange(60) % 7, id=range(60))
    columns = [found.column for found in read(frame, categories=["code", "id"]).features[2:]]
    assert [(each.kind, len(each.categories)) for each in columns] == [
        ("category", 7),
        ("category", 60),
    ]


@pytest.mark.parametrize("link", ["rising", "noisy", "valley", "category"])
@pytest.mark.parametrize("values", [15, 61])
def test_a_count_is_regression(values, link, tmp_path):
    random = np.random.default_rng(0)
    y, noise = random.integers(values, size=1500), random.normal(size=1500)
    x = {
        "rising": y + noise,
        "noisy": y + noise * values / 2,
        "valley": (y + noise) * random.choice([-1, 1], 1500),
        "category": np.array(list("abcd"))[((y + noise) * 3 / values).clip(0, 3).astype(int)],
    }[link]
    assert read(pd.DataFrame({"z": random.random(1500), "x": x, "y": y})).task == "regression"
    if link != "category":
        np.savez(tmp_path / "d.npz", x=x[:, None], y=y)
        assert start(tmp_path / "d.npz", Options()).interface.task == "regression"


@pytest.mark.parametrize("classes", [13, 26, 100])
@pytest.mark.parametrize("rows", [2600, 2000])
def test_class_numbers_are_classes(classes, rows):
    x, y = blobs(2600, 4, classes)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y).sample(rows, random_state=0)
    assert len(read(frame).labels) == classes
    assert len(read(frame.assign(y=frame["y"].to_numpy()[::-1])).labels) == classes


def test_digits_are_classes():
    assert read(load_digits(as_frame=True).frame, "target").labels == tuple(range(10))


def several():
    a, b = np.random.default_rng(0).normal(size=(2, 500))
    return pd.DataFrame(
        {
            "a": a,
            "b": b,
            "sum": a + b,
            "stars": (3 + a).round().clip(1, 5) * 100,
            "high": np.where(a > 0, "yes", "no"),
            "wide": np.where(b > 0, "Yes", "No"),
            "side": np.where(b > 0, "left", "right"),
        }
    )


@pytest.mark.parametrize("target", ["stars,sum", ["stars", 3], '"stars", sum'])
def test_several_numbers_are_one_regression(target):
    frame = several()
    frame.loc[3, "sum"] = frame.loc[5, "stars"] = np.nan
    table = read(frame, target)
    assert (table.task, table.target_names) == ("regression", ("stars", "sum"))
    np.testing.assert_array_equal(table.y, frame[["stars", "sum"]].dropna())
    assert table.remarks[0].startswith("Left out 2 rows with a target missing, the first on line 4")


def test_several_columns_of_the_same_two_values_are_logic():
    frame = several()
    table = read(frame, ["high", "wide"])
    assert (table.task, table.labels) == ("logic", ("no", "yes"))
    np.testing.assert_array_equal(table.y, frame[["a", "b"]] > 0)
    bits = frame.assign(high=table.y[:, 0], wide=table.y[:, 1])
    assert read(bits, "high,wide").labels == (0, 1)
    assert read(bits, "high,wide", task="regression").task == "regression"


@pytest.mark.parametrize(
    ("target", "task"),
    [("high,sum", None), ("high,side", None), ("a,b", "logic"), ("high,wide", "classification")],
)
def test_other_mixes_of_targets_need_a_model_each(target, task):
    with pytest.raises((DataError, SettingError), match="Train a model for each of"):
        read(several(), target, task=task)


def test_a_comma_may_be_part_of_the_targets_name():
    assert read(several().rename(columns={"sum": "a,b"}), "a,b").target_names == ("a,b",)


def test_several_numbers_are_learned_end_to_end(command):
    frame = several()[["a", "b", "sum", "stars"]]
    frame.to_csv("t.csv", index=False)
    report = command("train", "t.csv", "--target", "stars,sum", "-o", "m").out
    assert figures("mean R²", report)[0] > 0.85
    outputs = json.loads(command("eval", "m", "t.csv", "--json").out)["outputs"]
    assert [(each["name"], each["r2"] > 0.85) for each in outputs] == [
        ("stars", True),
        ("sum", True),
    ]
    assert xornet.load("m").predict({"a": 1, "b": -1})[0] == pytest.approx([400, 0], 0.15, 0.3)


def test_several_yes_or_no_columns_are_learned_end_to_end(caplog):
    frame = several()[["a", "b", "high", "wide"]]
    model = xornet.train(frame, ["wide", "high"])
    assert figures("accuracy", caplog.text)[0] > 90
    assert model.interface.output_names == ("wide", "high")
    assert model.predict({"a": 1, "b": -1}).tolist() == [["No", "Yes"]]


def test_features_and_targets_apart_make_the_same_table():
    frame = patients().assign(id=range(800))
    whole = read(frame)
    apart = make_table(frame.drop(columns="y"), whole.y, whole.labels)
    assert [found.column for found in apart.features] == [found.column for found in whole.features]
    np.testing.assert_array_equal(split(apart).held, split(whole).held)


def test_a_table_made_of_parts_keeps_every_row_and_some_column():
    totals = pd.DataFrame({"target": ["a", "b", "Total"], "x": [1, 2, 3]})
    table = make_table(totals, np.array([0, 1, 1]), ("no", "yes"), np.array([1, 2, 0.5]))
    assert (table.y.tolist(), table.weights.tolist()) == ([0, 1, 1], [1, 2, 0.5])
    assert table.target_names == ("_target",)
    constant = make_table(np.ones((4, 2)), np.eye(4)[:, :3], (0, 1))
    assert (len(constant.features), constant.has_header, constant.task) == (2, False, "logic")
    with pytest.raises(DataError, match="4 rows, but 3 targets"):
        make_table(np.ones((4, 2)), np.ones(3))
    with pytest.raises(DataError, match="positive"):
        make_table(np.ones((4, 2)), np.ones(4), weights=np.arange(4) - 1)
