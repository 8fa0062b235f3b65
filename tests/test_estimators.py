import copy
import inspect
import pickle
import re

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import neural_network
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import blobs, python

import xornet
from xornet import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, Y = blobs(230, 5, 4)
TARGETS = {
    "classes": (MLPClassifier, np.array(["d", "b", "c", "a"])[Y], {}),
    "binary": (MLPClassifier, Y == 1, {}),
    "multi-label": (MLPClassifier, (X[:, :3] > 0).astype(int), {}),
    "value": (MLPRegressor, X[:, 0] * X[:, 1], {}),
    "values": (MLPRegressor, X[:, :3] ** 2, {}),
    "counts": (MLPRegressor, Y * 2, {"loss": "poisson"}),
}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([MLPClassifier(max_iter=100), MLPRegressor(max_iter=100)])
def test_scikit_learns_checks(estimator, check):
    # scikit-learn's suite gives its own MLPs these settings for this check.
    if "sample_weight_equivalence_on_dense" in check.func.__name__:
        is_classifier = isinstance(estimator, MLPClassifier)
        estimator = clone(estimator).set_params(
            **{"solver": "lbfgs"} if is_classifier else {"solver": "sgd", "tol": 1e-2}
        )
    check(estimator)


def test_scikit_learns_own_tests_pass_where_they_use_the_public_interface(tmp_path):
    (tmp_path / "swap.py").write_text(
        "import sklearn.neural_network as theirs, xornet\n"
        "theirs.MLPClassifier, theirs.MLPRegressor = xornet.MLPClassifier, xornet.MLPRegressor\n"
    )
    # The first sets up an estimator's private state by hand, and the second calls a private method.
    private = "not (test_fit and not test_partial_fit) and not test_gradient"
    arguments = (
        "-p",
        "swap",
        "-p",
        "no:cacheprovider",
        "-q",
        "-k",
        private,
        "--pyargs",
        "sklearn.neural_network.tests.test_mlp",
    )
    result = python("-m", "pytest", *arguments, cwd=tmp_path)
    assert result.returncode == 0, result.stdout[-6000:]
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) > 40


@pytest.mark.parametrize("ours", [MLPClassifier, MLPRegressor])
def test_every_parameter_and_fitted_attribute_is_there(ours):
    theirs = getattr(neural_network, ours.__name__)
    own, expected = (list(inspect.signature(kind).parameters.values()) for kind in (ours, theirs))
    assert [(p.name, p.kind, p.default) for p in own[: len(expected)]] == [
        (p.name, p.kind, p.default) for p in expected
    ]
    frame = pd.DataFrame(X, columns=list("abcde"))
    public = {name for name in dir(theirs(max_iter=2).fit(frame, Y)) if not name.startswith("_")}
    assert public <= set(dir(ours(max_iter=2).fit(frame, Y)))


def both(kind, **options):
    options = {
        "hidden_layer_sizes": (9, 7),
        "random_state": 3,
        "max_iter": 20,
        "alpha": 0.1,
        **options,
    }
    return kind(**options), getattr(neural_network, kind.__name__)(**options)


def assert_alike(ours, theirs, x=X):
    np.testing.assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=0, atol=1e-9)
    for mine, other in zip(
        ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_, strict=True
    ):
        np.testing.assert_allclose(mine, other, atol=1e-8)
    assert (ours.n_iter_, ours.t_, ours.out_activation_) == (
        theirs.n_iter_,
        theirs.t_,
        theirs.out_activation_,
    )
    if isinstance(ours, MLPClassifier):
        np.testing.assert_array_equal(ours.predict(x), theirs.predict(x), strict=True)
        np.testing.assert_allclose(
            ours.predict_proba(x), theirs.predict_proba(x), atol=1e-8, strict=True
        )
    else:
        np.testing.assert_allclose(ours.predict(x), theirs.predict(x), atol=1e-7, strict=True)


@pytest.mark.parametrize("solver", ["sgd", "adam"])
@pytest.mark.parametrize("task", TARGETS)
def test_the_same_seed_gives_scikit_learns_model(task, solver):
    kind, y, options = TARGETS[task]
    assert_alike(*(mlp.fit(X, y) for mlp in both(kind, solver=solver, batch_size=64, **options)))


@pytest.mark.parametrize(
    "options",
    [
        {
            "solver": "sgd",
            "learning_rate": "invscaling",
            "learning_rate_init": 0.1,
            "activation": "tanh",
        },
        {
            "solver": "sgd",
            "learning_rate": "adaptive",
            "tol": 0.05,
            "n_iter_no_change": 2,
            "max_iter": 200,
        },
        {"solver": "sgd", "nesterovs_momentum": False, "shuffle": False, "activation": "logistic"},
        {
            "early_stopping": True,
            "n_iter_no_change": 4,
            "learning_rate_init": 0.02,
            "max_iter": 100,
        },
        {
            "tol": 0.01,
            "max_iter": 500,
            "beta_1": 0.5,
            "beta_2": 0.9,
            "epsilon": 1e-3,
            "hidden_layer_sizes": (),
        },
    ],
)
@pytest.mark.parametrize("task", ["binary", "classes"])
def test_schedules_stopping_weights_and_warm_starts_match(task, options):
    kind, y, _ = TARGETS[task]
    pair, weights = both(kind, warm_start=True, **options), 1 + np.arange(len(X)) % 3
    assert_alike(*(mlp.fit(X, y, weights).fit(X, y) for mlp in pair))
    assert pair[0].validation_scores_ == pytest.approx(pair[1].validation_scores_)


def test_partial_fit_matches_through_changing_batches_edits_and_pickles():
    pair = both(MLPClassifier)
    for index, rows in enumerate([slice(1), slice(1, 2), slice(None), slice(5, 40), slice(3, 4)]):
        pair = [mlp.partial_fit(X[rows], Y[rows], classes=range(4)) for mlp in pair]
        np.testing.assert_allclose(*(mlp.predict_proba(X[:3]) for mlp in pair))
        for mlp in pair:
            mlp.coefs_[0][0] = index
        pair = pickle.loads(pickle.dumps(pair)) if index == 2 else pair
    assert_alike(*pair)


def test_lbfgs_finds_the_same_minimum():
    ours, theirs = (mlp.fit(X, Y) for mlp in both(MLPClassifier, solver="lbfgs", activation="tanh"))
    assert ours.loss_ == pytest.approx(theirs.loss_, rel=1e-5)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_sparse_input_is_never_made_dense(solver):
    x = sparse.csr_array(np.where(X > 0, X, 0))
    if solver == "adam":
        assert_alike(*(mlp.fit(x, Y) for mlp in both(MLPClassifier)), x)
    # As a dense array this would take 80 GB.
    rows = np.arange(100_000)
    wide = sparse.csc_array((np.ones(len(rows)), (rows, rows % 2 * 99_999)))
    mlp = MLPClassifier(
        (3,),
        "tanh",
        solver=solver,
        max_iter=5,
        batch_size=2000,
        learning_rate_init=0.1,
        random_state=0,
    )
    assert mlp.fit(wide, rows % 2).score(wide, rows % 2) == 1


@pytest.mark.parametrize("precision", ["float", "binary-weight"])
def test_sparse_rows_get_the_answers_of_dense_ones_and_bad_indices_are_refused(precision):
    x = np.where(X > 0, X, 0).astype(np.float32)
    mlp = MLPClassifier((70, 9), precision=precision, max_iter=3, random_state=0).fit(x, Y)
    rows = sparse.csr_array(x.astype(float))
    np.testing.assert_allclose(mlp.predict_proba(rows), mlp.predict_proba(x), atol=1e-5)
    rows.indices[-1] = 10**6
    with pytest.raises(ValueError, match="indices"):
        mlp.predict(rows)


def test_batch_norm_is_measured_fairly_on_rows_that_are_sorted_by_class():
    x, y = blobs(1200, 5, 4)
    x, y = x[np.argsort(y)], np.sort(y)
    mlp = MLPClassifier((32, 32), precision="xnor", max_iter=1, batch_size=100, random_state=0)
    mlp.fit(x, y)
    (first, *_), (norm, *_) = mlp._weights.state.parameters()
    np.testing.assert_allclose(norm.variance, (x @ first[1:]).var(axis=0), rtol=0.1)


def test_early_stopping_with_text_labels_then_batches_that_lack_a_class():
    _, y, _ = TARGETS["classes"]
    mlp = MLPClassifier(
        early_stopping=True, warm_start=True, learning_rate_init=0.02, random_state=0
    ).fit(X, y)
    assert len(mlp.validation_loss_curve_) == mlp.n_iter_
    assert mlp.validation_loss_curve_[-1] < mlp.validation_loss_curve_[0]
    assert (
        mlp.set_params(early_stopping=False).partial_fit(X[y == "a"], y[y == "a"]).score(X, y) > 0.9
    )


def test_balanced_class_weights_find_a_rare_class():
    y = np.arange(3000) % 100 == 0
    x = np.random.default_rng(0).normal(size=(3000, 2)) + 1.3 * y[:, None]
    plain, balanced = (
        MLPClassifier((4,), class_weight=w, random_state=0).fit(x, y).predict(x[y]).mean()
        for w in (None, "balanced")
    )
    assert plain < 0.2 < 0.7 < balanced


@pytest.mark.parametrize(
    "options", [{"dropout": 0.3}, {"precision": "binary-weight"}, {"precision": "xnor"}]
)
def test_additions_learn_and_their_model_saves(tmp_path, options):
    frame, (_, y, _) = pd.DataFrame(X.astype(np.float32), columns=list("abcde")), TARGETS["classes"]
    mlp = MLPClassifier((40, 40), learning_rate_init=0.01, random_state=0, **options).fit(frame, y)
    assert copy.deepcopy(mlp).score(frame, y) > 0.97
    mlp.model_.save(tmp_path / "m")
    np.testing.assert_array_equal(
        xornet.load(tmp_path / "m").predict(frame[list("edcba")]), mlp.predict(frame)
    )


def test_a_grid_search_on_a_dask_cluster_uses_one_thread_a_worker():
    from distributed import Client, LocalCluster
    from sklearn.model_selection import GridSearchCV

    def threads_used(mlp, x, y):
        return mlp.model_.threads

    scoring = {"accuracy": "accuracy", "threads": threads_used}
    search = GridSearchCV(
        MLPClassifier(random_state=0),
        {"alpha": [1e-4, 100]},
        scoring=scoring,
        refit="accuracy",
        cv=2,
    )
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        LocalCluster(**options) as cluster,
        Client(cluster),
        joblib.parallel_config("dask", n_jobs=-1),
    ):
        search.fit(X, Y)
    assert search.best_params_ == {"alpha": 1e-4}
    assert search.cv_results_["mean_test_threads"].tolist() == [1, 1]
