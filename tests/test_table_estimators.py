"""`TableClassifier` and `TableRegressor`: scikit-learn's conventions around the one table recipe."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)
from support import python

import xornet
from xornet import DataError, DataWarning, SettingError, TableClassifier, TableRegressor

QUICK = {"hidden_layer_sizes": (16,), "epochs": 40, "learning_rate": 0.02, "n_jobs": 1}
CHECKS = parametrize_with_checks([TableClassifier(), TableRegressor()])
ROWS = 300


def shop():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "order": [f"A{number:05}X" for number in random.permutation(ROWS)],
            "size": random.uniform(0, 4, ROWS),
            "colour": random.choice(["red", "green", "blue", None], ROWS),
            "shelf": pd.Categorical(random.integers(0, 4, ROWS)),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 90, ROWS), "D"),
            "mass": [f"{number} kg" for number in random.integers(1, 50, ROWS)],
            "noise": np.where(random.random(ROWS) < 0.2, np.nan, random.random(ROWS)),
        }
    )
    price = frame["size"] + 2 * (frame["colour"] == "red") + (frame["shelf"] == 2)
    return frame, price.rename("price")


X, PRICE = shop()
BAND = pd.Series(np.array(["low", "mid", "high"])[np.digitize(PRICE, [2, 4])], name="band")
TAGS = pd.DataFrame({"large": X["size"] > 2, "red": X["colour"] == "red"}).astype(int)
TASKS = {
    "classes": (TableClassifier, BAND),
    "two classes": (TableClassifier, (PRICE > 3).rename("dear")),
    "several labels": (TableClassifier, TAGS),
    "value": (TableRegressor, PRICE),
    "values": (TableRegressor, pd.DataFrame({"price": PRICE, "tax": 100 - 30 * X["size"]})),
}


def outputs(fitted, rows=X):
    is_classifier = isinstance(fitted, TableClassifier)
    return fitted.predict_proba(rows) if is_classifier else fitted.predict(rows)


@pytest.fixture(scope="module")
def regressor():
    return TableRegressor(**QUICK).fit(X, PRICE)


# Older versions of scikit-learn give the checks as a generator, which pytest has deprecated.
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(CHECKS.args[0], list(CHECKS.args[1]), **CHECKS.kwargs)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [TableClassifier, TableRegressor])
def test_scikit_learns_check_of_column_names(kind):
    check_dataframe_column_names_consistency(kind.__name__, kind(**QUICK))


@pytest.mark.parametrize("task", TASKS)
def test_it_learns_a_raw_frame_and_gives_the_model_of_train(task, tmp_path):
    kind, y = TASKS[task]
    fitted = kind(epochs=30, random_state=3).fit(X, y)
    assert fitted.score(X, y) > 0.85
    assert fitted.predict(X).shape == y.shape
    assert fitted.unused_features_ == {"order": "an ID"}
    whole, names = pd.concat([y, X], axis=1), list(pd.DataFrame(y))
    trained = xornet.train(whole, names, epochs=30, seed=3, verbose=False)
    fitted.model_.save(tmp_path / "model.safetensors")
    saved = xornet.load(tmp_path / "model.safetensors")
    assert [each.name for each in saved.interface.columns if each.kind == "target"] == names
    for model in trained, saved:
        np.testing.assert_array_equal(model.predict(whole), fitted.predict(X))
        if kind is TableClassifier:
            np.testing.assert_array_equal(model.predict_proba(whole), fitted.predict_proba(X))
    np.testing.assert_array_equal(outputs(pickle.loads(pickle.dumps(fitted))), outputs(fitted))


def test_groups_weights_and_settings_mean_what_they_do_in_train():
    random = np.random.default_rng(1)
    weights, buyers = random.choice([0, 0.5, 3], ROWS), random.choice(list("abcdefghijkl"), ROWS)
    settings = {"categories": ["mass"], "activation": "tanh", "epochs": 5, "batch_size": 32}
    fitted = TableRegressor((8,), **settings).fit(X, PRICE, weights, buyers)
    whole = X.assign(price=PRICE, weight=weights, buyer=buyers)
    model = xornet.train(
        whole, "price", weight="weight", group="buyer", hidden=[8], verbose=False, **settings
    )
    rows = X[weights > 0]
    np.testing.assert_array_equal(fitted.predict(rows), model.predict(rows))


@pytest.mark.parametrize(
    "estimator, y",
    [(TableRegressor(**QUICK), PRICE), (TableClassifier(**QUICK, class_weight="balanced"), BAND)],
)
def test_whole_weights_are_repeated_rows(estimator, y):
    counts, features = np.random.default_rng(2).integers(0, 4, ROWS), X.drop(columns="order")
    rows = np.repeat(np.arange(ROWS), counts)
    repeated = clone(estimator).fit(features.iloc[rows], y.iloc[rows])
    # An ID is still known for one, though its rows are repeated.
    weighted = clone(estimator).fit(X, y, counts)
    np.testing.assert_array_equal(outputs(weighted), outputs(repeated, features))


def test_rows_of_weight_zero_leave_no_trace():
    spoiled = X.astype({"size": object})
    spoiled.loc[0, ["size", "colour"]] = "unreadable", "mauve"
    weights = np.r_[0, np.linspace(0.5, 2, ROWS - 1)]
    fitted = TableClassifier(**QUICK).fit(spoiled, np.r_[["zero"], BAND[1:]], weights)
    without = TableClassifier(**QUICK).fit(X[1:], BAND[1:], weights[1:])
    assert fitted.classes_.tolist() == ["high", "low", "mid"]
    np.testing.assert_array_equal(outputs(fitted), outputs(without))


@pytest.mark.parametrize(
    "class_weight, chance", [(None, 0.2), ("balanced", 0.5), ({"yes": 16}, 0.8)]
)
def test_probabilities_follow_the_weights_of_the_classes(class_weight, chance):
    noise, y = (
        np.random.default_rng(3).random((1000, 1)),
        np.where(np.arange(1000) % 5, "no", "yes"),
    )
    fitted = TableClassifier(**QUICK, class_weight=class_weight).fit(noise, y)
    assert fitted.predict_proba(noise)[:, 1].mean() == pytest.approx(chance, abs=0.07)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([-1, 1]),
        np.array([2.0, 7.0]),
        np.array(["NA", "na"]),
        np.array(["", "Total"], object),
        pd.array([3, 5], "Int64"),
        pd.Categorical(["z", "a"], ["z", "unused", "a"]),
    ],
)
def test_labels_come_back_as_they_were_given(labels, tmp_path):
    y = pd.Series(labels.take(TAGS["red"]))
    fitted = TableClassifier(**QUICK).fit(X, y)
    fitted.model_.save(tmp_path / "model.safetensors")
    assert fitted.classes_.dtype == np.asarray(y).dtype
    assert fitted.predict(X).tolist() == y.tolist()
    assert xornet.load(tmp_path / "model.safetensors").predict(X).tolist() == y.tolist()


@pytest.mark.parametrize("rows", [2, 3, 5, 9])
@pytest.mark.parametrize("task", TASKS)
def test_a_few_rows_train(task, rows):
    kind, y = TASKS[task]
    chosen = np.argsort(PRICE.to_numpy())[np.linspace(0, ROWS - 1, rows).astype(int)]
    fitted = kind(epochs=3).fit(X.iloc[chosen], y.iloc[chosen])
    assert np.isfinite(outputs(fitted, X.iloc[chosen])).all()


def test_every_row_gets_an_answer(regressor):
    rows = X[:5].copy()
    rows.loc[4, "order"] = "Total"
    np.testing.assert_array_equal(regressor.predict(rows), regressor.predict(X)[:5])
    with pytest.warns(DataWarning, match="'' in 'shelf'"):
        assert np.isfinite(regressor.predict(X.reindex([0, -1, 1, -2]))).sum() == 4
    with pytest.warns(DataWarning, match="'mauve' in 'colour'"):
        assert regressor.predict(X[:1].assign(colour="mauve")).shape == (1,)


def test_a_large_frame_is_answered_in_order(regressor):
    rows = np.random.default_rng(5).integers(ROWS, size=200_000)
    np.testing.assert_allclose(
        regressor.predict(X.iloc[rows]), regressor.predict(X)[rows], atol=1e-5
    )


def test_columns_are_never_misread(regressor):
    expected = regressor.predict(X)
    with pytest.raises(ValueError, match="same order"):
        regressor.predict(X[X.columns[::-1]])
    np.testing.assert_array_equal(regressor.predict(X.rename_axis("size")), expected)
    np.testing.assert_array_equal(regressor.predict(pa.table(X)), expected)
    for rows in X.to_numpy(), X.to_numpy().tolist():
        with pytest.warns(UserWarning, match="valid feature names"):
            np.testing.assert_array_equal(regressor.predict(rows), expected)
    numbered = X.set_axis(range(X.shape[1]), axis=1).rename_axis("row")
    fitted = TableRegressor(**QUICK).fit(numbered, PRICE)
    np.testing.assert_array_equal(fitted.predict(numbered.iloc[:, ::-1]), expected)


@pytest.mark.parametrize("categories", ["b", ["b"], 1, np.array([1]), [-2]])
def test_categories_are_names_or_indices_from_zero(categories):
    frame = pd.DataFrame(np.random.default_rng(4).integers(0, 5, (40, 3)), columns=list("abc"))
    fitted = TableRegressor(categories=categories, epochs=1).fit(frame, frame["a"])
    kinds = [column.kind for column in fitted.model_.interface.columns]
    assert kinds == ["number", "category", "number", "target"]


def test_categories_may_be_string_views_as_in_polars():
    codes = pa.array([0, 1, None, 1] * 5, pa.uint32())
    column = pa.DictionaryArray.from_arrays(codes, pa.array(["7", "8"], pa.string_view()))
    fitted = TableRegressor(epochs=1).fit(pa.table({"shelf": column}), np.arange(20))
    assert fitted.model_.interface.columns[0].categories == ("", "7", "8")


def test_targets_past_the_limit_are_refused():
    with pytest.raises(DataError, match="the limit is 1e"):
        TableRegressor().fit(X, PRICE * 1e200)


def test_dates_settles_the_order_of_day_and_month():
    days = pd.DataFrame(
        {"day": [f"{day}/{month}/2020" for day in (1, 5) for month in range(1, 13)]}
    )
    with pytest.raises(DataError, match="dates"):
        TableRegressor(epochs=1).fit(days, np.arange(24))
    fitted = TableRegressor(epochs=1, dates="mdy").fit(days, np.arange(24))
    assert fitted.predict(days[1:2]) == fitted.predict(pd.DataFrame({"day": ["2020-01-02"]}))


@pytest.mark.parametrize(
    "settings, arguments, error, message",
    [
        ({"categories": ["color"]}, {}, SettingError, "Did you mean 'colour'"),
        ({"categories": [7]}, {}, SettingError, "index 7"),
        ({"categories": [True, False]}, {}, SettingError, "'categories' parameter"),
        ({"categories": ["1"]}, {"X": X.to_numpy()}, SettingError, "no names"),
        ({"n_jobs": 0}, {}, SettingError, "'n_jobs' parameter"),
        ({"activation": "step-ish"}, {}, SettingError, "activation"),
        ({"hidden_layer_sizes": [0]}, {}, SettingError, "hidden layer"),
        ({"class_weight": {"huge": 2}}, {}, ValueError, "not in class_weight"),
        ({"class_weight": {"low": -1}}, {}, DataError, "from 0 up"),
        ({}, {"sample_weight": np.arange(ROWS) - 1}, DataError, "negative"),
        ({}, {"groups": [1, 2]}, DataError, "groups has shape"),
        ({}, {"groups": np.ones(ROWS)}, DataError, "two different values"),
        ({}, {"y": BAND[1:]}, DataError, "299 targets"),
        ({}, {"y": BAND.where(PRICE > 1)}, DataError, "missing"),
        ({}, {"y": [*BAND[1:], np.nan]}, DataError, "missing"),
        ({}, {"y": np.ones(ROWS)}, DataError, "one class"),
        ({}, {"y": np.column_stack([BAND, BAND])}, DataError, "two values"),
        ({}, {"X": X[["size"]] * np.inf}, DataError, "line 1, column 'size'"),
        ({}, {"X": X[[]]}, DataError, "a row and a column"),
        ({}, {"X": sparse.eye(ROWS)}, TypeError, "dense data is required"),
    ],
)
def test_a_refused_fit_names_the_cause_and_keeps_the_last(settings, arguments, error, message):
    fitted = TableClassifier((4,), epochs=1).fit(X[["mass"]], TAGS["red"])
    before = fitted.predict(X[["mass"]])
    with pytest.raises(error, match=message):
        fitted.set_params(**settings).fit(**{"X": X, "y": BAND, **arguments})
    np.testing.assert_array_equal(fitted.predict(X[["mass"]]), before)


def test_random_state_decides_the_model_and_n_jobs_does_not():
    def answers(**settings):
        return TableRegressor(epochs=2, **settings).fit(X, PRICE).predict(X).tolist()

    assert answers(n_jobs=2) == answers(n_jobs=-2) != answers(random_state=1)
    assert answers(random_state=None) != answers(random_state=None)
    first, second = (answers(random_state=np.random.RandomState(5)) for _ in range(2))
    assert first == second


@pytest.mark.parametrize("precision", ["binary-weight", "xnor"])
def test_binary_precisions(precision):
    fitted = TableClassifier((64, 64), precision=precision, epochs=30).fit(X, TAGS["red"])
    assert fitted.score(X, TAGS["red"]) > 0.95
    assert precision in map(fitted.model_.graph.precision, range(len(fitted.model_.graph.sizes)))


def test_it_works_inside_scikit_learns_tools(regressor):
    chooser = make_column_transformer(("passthrough", ["size", "colour", "shelf"]))
    assert cross_val_score(make_pipeline(chooser, clone(regressor)), X, PRICE, cv=2).min() > 0.7
    search = GridSearchCV(regressor, {"epochs": [1, 40]}, cv=2, n_jobs=2).fit(X, PRICE)
    assert search.best_params_ == {"epochs": 40}
    assert CalibratedClassifierCV(TableClassifier(**QUICK), cv=2).fit(X, BAND).score(X, BAND) > 0.8
    means = permutation_importance(regressor, X, PRICE, random_state=0).importances_mean
    assert X.columns[np.argsort(-means)[:3]].tolist() == ["size", "colour", "shelf"]
    with sklearn.config_context(enable_metadata_routing=True):
        grouped = clone(regressor).set_fit_request(groups=True)
        groups = {"groups": np.arange(ROWS) // 10}
        assert cross_val_score(grouped, X, PRICE, cv=GroupKFold(2), params=groups).min() > 0.7


def test_the_mlps_do_not_import_the_table_recipe():
    script = "import sys, xornet; xornet.MLPClassifier; print('xornet.workflow' in sys.modules)"
    assert python("-c", script).stdout == "False\n"
