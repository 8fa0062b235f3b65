"""Importance and Shapley values, against scikit-learn and against their definitions."""

import io
import itertools
import json
import os
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.inspection import permutation_importance
from sklearn.metrics import log_loss, mean_squared_error, r2_score

import xornet
from xornet import DataError, Model, SettingError
from xornet.attribution import subject
from xornet.explain import gate, plots
from xornet.graph.graph import Graph
from xornet.graph.interface import CLOCK, DAYS, Column, Interface
from xornet.graph.layers import Activation, Dense, Softmax

NAME = "$a_{$ [red]b[/red] \x1b[2J"


def network(inputs, outputs, task="regression"):
    random = np.random.default_rng(0)
    first = np.float32(random.normal(size=(inputs, 8)) / np.arange(1, inputs + 1)[:, None])
    layers = [Dense(first), Activation("tanh"), Dense(np.float32(random.normal(size=(8, outputs))))]
    ending = {"classification": [Softmax()], "logic": [Activation("sigmoid")]}.get(task, [])
    labels = {"classification": tuple("abcde"[:outputs]), "logic": (0, 1)}.get(task, ())
    return Model(Graph.chain(inputs, layers + ending), Interface(task, labels))


def linear(weights, **interface):
    weights = np.float32(weights).reshape(len(weights), -1)
    return Model(Graph.chain(len(weights), [Dense(weights)]), Interface(**interface))


def rows(count, inputs):
    return np.random.default_rng(1).normal(size=(count, inputs))


def shop():
    """The day, its weekday, the colour's index and the size, then whether that was missing."""
    columns = (
        Column("day", "date", fill=0.0, periods=(7.0,)),
        Column("id", "unused"),
        Column("colour", "category", ("red", "blue")),
        Column(NAME, "number", fill=2.0, flags_missing=True),
        Column("price", "target"),
    )
    table = pd.DataFrame(
        {
            "day": ["1970-01-02", "1970-01-03", "1970-01-04", "1970-01-05"],
            "id": [1, 2, 3, 4],
            "colour": ["red", "blue", "blue", "red"],
            NAME: [0.1, None, 3, 4],
        }
    )
    model = linear([1, -1, 10, 1, 5], columns=columns, has_header=True)
    return model, table.assign(price=model.predict(table))


@pytest.mark.parametrize(
    ("task", "outputs"), [("regression", 1), ("regression", 3), ("classification", 3), ("logic", 2)]
)
def test_importance_is_scikit_learns(task, outputs):
    model, x = network(4, outputs, task), rows(120, 4)
    y = model.predict(x + 0.2 * rows(240, 4)[120:])

    def score(_, x, y):
        if task == "classification":
            return -log_loss(y, model.predict_proba(x), labels=model.interface.labels)
        if task == "logic":
            return -log_loss(y.ravel(), model.predict_proba(x).ravel())
        predicted = model.predict(x)
        return r2_score(y, predicted) if outputs > 1 else -mean_squared_error(y, predicted)

    expected = permutation_importance(
        DummyRegressor(), x, y, scoring=score, n_repeats=100, random_state=0
    )
    found = model.importance(x, y)
    assert found.uses_target
    assert list(found.values()) == sorted(found.values(), reverse=True)
    misses = [found[f"input {at}"] for at in range(1, 5)] - expected.importances_mean
    assert (np.abs(misses) < 4 * expected.importances_std / 10).all()


def test_without_a_target_importance_is_how_far_predictions_move():
    x = np.array([[0, 0, 5], [1, 2, 6], [0, 2, 7], [1, 0, 8]])
    found = linear([3, -1, 0]).importance(x)
    assert found == pytest.approx({"input 1": 1.5, "input 2": 1, "input 3": 0})
    assert not found.uses_target
    assert "no target" in str(found)
    assert gate("and").model.importance(x[:, :2] > 0) == {"input 1": 0.25, "input 2": 0.25}


def test_a_columns_inputs_move_together():
    model, table = shop()
    found = model.importance(table)
    # The day and the weekday cancel, unless one is shuffled without the other.
    assert list(found) == ["colour", NAME, "day"]
    assert (found["colour"], found["day"]) == pytest.approx((50, 0), abs=1e-4)
    assert model.importance(table.drop(columns="price"))["colour"] == pytest.approx(5)
    assert model.importance(table.drop(columns="price"), table.price) == pytest.approx(found)
    assert model.importance(table.assign(price=[None, 1, 2, None])).rows == 2


def by_definition(predict, row, background):
    orders = list(itertools.permutations(range(len(row))))
    values = np.zeros((len(row), predict(background).shape[1]))
    for order in orders:
        mixed = background.copy()
        for column in order:
            before = predict(mixed).mean(axis=0, dtype=float)
            mixed[:, column] = row[column]
            values[column] += predict(mixed).mean(axis=0, dtype=float) - before
    return values / len(orders)


@pytest.mark.parametrize("is_exact", [True, False])
@pytest.mark.parametrize("task", ["regression", "classification", "logic"])
def test_shapley_values_are_those_of_the_definition(task, is_exact, monkeypatch):
    model, x = network(5, 3, task), rows(300, 5)
    if not is_exact:
        monkeypatch.setattr(subject, "_MOST_RUNS", 9000)
    predict = model.run if task == "regression" else model.predict_proba
    found, expected = model.contributions(x, 7), by_definition(predict, x[7], x)
    assert found.is_exact == is_exact
    tolerance = 1e-6 if is_exact else 0.03 * np.abs(expected).max()
    np.testing.assert_allclose(found.values, expected, atol=tolerance)
    np.testing.assert_allclose(found.values.sum(axis=0), found.prediction - found.mean, atol=1e-12)
    np.testing.assert_allclose(found.prediction, predict(x)[7], atol=1e-6)
    np.testing.assert_allclose(found.mean, predict(x).mean(axis=0), atol=1e-6)
    np.testing.assert_array_equal(model.contributions(x, x[7]).values, found.values)


def test_many_columns_of_a_linear_model_get_their_own_terms():
    weights, x = np.arange(60), rows(50, 60)
    found = linear(weights).contributions(x, 0)
    np.testing.assert_allclose(found.values[:, 0], weights * (x[0] - x.mean(axis=0)), atol=1e-3)
    assert "31 other columns" in repr(found)


def test_a_long_file_is_sampled_fairly_and_by_the_seed(tmp_path):
    count = 300_000
    pd.DataFrame({"a": np.arange(count), "b": 1}).to_csv(tmp_path / "d.csv", index=False)
    model = linear([1, 1], input_names=("a", "b"))
    first, again, other = (
        model.contributions(tmp_path / "d.csv", count - 1, seed=seed) for seed in (0, 0, 1)
    )
    assert (first.rows, first.rows_read, first.cells) == (10_000, count, ["299999", "1"])
    assert first.mean == again.mean != other.mean
    assert first.mean[0] == pytest.approx(count / 2, rel=0.02)
    assert model.importance(tmp_path / "d.csv")["a"] == pytest.approx(count / 3, rel=0.02)


def test_the_command_prints_and_draws_names_as_text(command, tmp_path, monkeypatch):
    model, table = shop()
    model.save("m.safetensors")
    table.to_csv("d.csv", index=False)
    out = command("explain", "m.safetensors", "d.csv", "-o", "i.png").out
    assert out.startswith("Rise in mean squared error")
    assert r"$a_{$ [red]b[/red] \x1b[2J" in out
    assert (tmp_path / "i.png").read_bytes().startswith(b"\x89PNG")
    out = command("explain", "m.safetensors", "d.csv", "--row", 2, "-o", "r.svg").out
    for text in "day = 1970-01-03", "colour = blue", "2J = (missing)", "+5.000":
        assert text in out
    found = json.loads(command("explain", "m.safetensors", "d.csv", "--row", 1, "--json").out)
    assert found["cells"] == ["1970-01-02", "red", "0.1"]
    assert np.sum(found["values"]) == pytest.approx(table.price[0] - table.price.mean())
    labels = plots.columns(model.importance(table)).get_yticklabels()
    assert labels[1].get_text().startswith("$a_{$")
    assert not labels[1].get_parse_math()

    read, write = os.pipe()
    with open(write, "w") as pipe:
        table.drop(columns="price").to_csv(pipe, index=False)
    with io.TextIOWrapper(open(read, "rb")) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        piped = command("explain", "m.safetensors", "-", "--json")
    assert json.loads(piped.out)["importance"]["colour"] == pytest.approx(5)
    assert "Standard input" in piped.err


def test_arrays_truth_tables_and_onnx_files_are_explained(command):
    x = rows(40, 3)
    model = linear([[1, 0], [0, 100], [0, 0]], is_imported=True)
    model = Model(model.graph, model.interface.with_task("classification", model.graph))
    model.export("m.onnx")
    np.savez("d.npz", x=x, y=model.run(x))
    found = json.loads(command("explain", "m.onnx", "d.npz", "--json").out)["importance"]
    assert found == pytest.approx({"input 1": 1, "input 2": 1, "input 3": 0}, abs=1e-4)
    out = command("explain", "m.onnx", "d.npz", "--row", 1, "--task", "regression").out
    assert "output 1: " in out
    assert "output 2: " in out
    assert command("explain", "gate:and", "and", "--row", 4).out.count("+0.3750") == 2
    found = xornet.train("A & (B | C)", verbose=False).importance("(C | B) & A")
    assert next(iter(found)) == "A"


def test_two_columns_of_one_name_stay_apart():
    assert list(linear([2, 1], input_names=("a", "a")).importance(rows(5, 2))) == ["a", "a (2)"]


def test_bad_requests_are_refused_with_their_cause(command):
    model, x = network(3, 2, "classification"), rows(5, 3)
    for call, cause in [
        (lambda: model.importance(x[:1]), "two rows"),
        (lambda: model.importance(x[:0]), "no rows"),
        (lambda: model.importance(x, list("ab")), "5 rows, but y has 2"),
        (lambda: model.importance(x, list("vwxyz")), "not the model's labels"),
        (lambda: model.contributions(x, 5), "only 5 rows"),
        (lambda: model.contributions(x, x), "One row"),
        (lambda: shop()[0].importance(shop()[1].drop(columns="day")), "'day'"),
    ]:
        with pytest.raises(DataError, match=cause):
            call()
    with pytest.raises(SettingError, match="images"):
        linear(np.ones(64), image_shape=(8, 8)).importance(rows(5, 64))
    linear(np.ones(64)).save("m.safetensors")
    assert "images" in command("explain", "m.safetensors", "digits", status=1).error
    assert "DATA" in command("explain", "m.safetensors", status=2).error
    assert "--rate" in command("explain", "gate:xor", "xor", "--rate", 1, status=2).error
    assert "MODEL" in command("explain", "xor", "-o", "x.png", status=2).error


@pytest.mark.parametrize(
    ("details", "cell", "shown"),
    [
        ({"unit": "kg"}, "80.5kg", "80.5 kg"),
        ({"unit": "%"}, "7%", "7%"),
        ({"unit": DAYS}, "3 days", "3 days"),
        ({"unit": CLOCK}, "1:10 PM", "13:10:00"),
        ({"unit": CLOCK}, "2 days 01:00:09.25", "49:00:09.25"),
        ({"unit": CLOCK}, "-0:00:30", "-0:00:30"),
        ({"kind": "date", "utc_offset": 120}, "2021-05-31T22:00Z", "2021-06-01 00:00:00 UTC+02:00"),
    ],
)
def test_a_cell_is_shown_with_its_unit_or_zone(details, cell, shown):
    columns = Column(**{"name": "a", "kind": "number"} | details), Column("y", "target")
    model = linear([1], columns=columns, has_header=True)
    assert model.contributions([{"a": cell}] * 2, 0).cells == [shown]


def test_a_row_is_not_explained_against_itself_alone():
    with pytest.raises(DataError, match="others in the data"):
        linear([1, 2]).contributions(rows(1, 2), 0)
