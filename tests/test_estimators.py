import copy
import inspect
import pickle
import re
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn import neural_network
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import blobs, python

import xornet
from xornet import DataError, DivergedError, MLPClassifier, MLPRegressor, SettingError
from xornet.data.builtin import builtin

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
# The Poisson loss and sample weights came to scikit-learn's MLPs together, in 1.7.
ORACLE_IS_OLD = "loss" not in neural_network.MLPRegressor().get_params()
CHECKS = parametrize_with_checks([MLPClassifier(max_iter=100), MLPRegressor(max_iter=100)])


# Older versions of scikit-learn give the checks as a generator, which pytest has deprecated.
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(CHECKS.args[0], list(CHECKS.args[1]), **CHECKS.kwargs)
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
    if ORACLE_IS_OLD:
        own = [parameter for parameter in own if parameter.name != "loss"]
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
    if ORACLE_IS_OLD and "loss" in options:
        pytest.skip("This scikit-learn has no Poisson loss.")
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
    if ORACLE_IS_OLD and task == "classes":
        y = Y  # Its early stopping fails on text labels.
    pair = both(kind, warm_start=True, **options)
    weights = {} if ORACLE_IS_OLD else {"sample_weight": 1 + np.arange(len(X)) % 3}
    assert_alike(*(mlp.fit(X, y, **weights).fit(X, y) for mlp in pair))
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


# scikit-learn 1.6 passes an option that SciPy has since deprecated.
@pytest.mark.filterwarnings("ignore:scipy.optimize:DeprecationWarning")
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


def saved(mlp):
    """Everything that a pickle keeps, which includes the optimiser and a random generator."""
    return joblib.hash(mlp)


WIDER = pd.DataFrame(np.hstack([X, X]), columns=list("abcdefghij"))


@pytest.mark.parametrize("is_fitted", [False, True])
@pytest.mark.parametrize(
    ("options", "arguments", "cause"),
    [
        ({}, (WIDER, Y + 1, np.ones(3)), "sample_weight"),
        ({}, (WIDER, X[:, 0]), "Unknown label type"),
        ({"class_weight": {9: 1}}, (WIDER, Y + 1), "class_weight"),
        ({"hidden_layer_sizes": (3, 2.5)}, (WIDER, Y + 1), "hidden_layer_sizes"),
        ({"solver": "lbfgs", "dropout": 0.1}, (WIDER, Y + 1), "smooth"),
        ({"early_stopping": True}, (WIDER[:9], Y[:9] + 1), "validation set"),
        ({"precision": "xnor", "batch_size": 1}, (WIDER, Y + 1), "batch norm"),
        ({"alpha": 1e300}, (WIDER, Y + 1, 1e-30), "non-finite"),
        ({"warm_start": True, "alpha": 1e300}, (X, Y, 1e-30), "non-finite"),
    ],
)
def test_a_refused_fit_changes_nothing(options, arguments, cause, is_fitted):
    mlp = MLPClassifier(max_iter=2, random_state=np.random.RandomState(0))
    if is_fitted:
        mlp.fit(X, Y)
    before = saved(mlp.set_params(**options))
    with pytest.raises(ValueError, match=cause):
        mlp.fit(*arguments)
    assert saved(mlp) == before


@pytest.mark.filterwarnings("ignore:Got `batch_size`")
@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        (X[:1] * 1e30, [1e30], "non-finite"),
        (X * 1e300, Y, "too large"),
        (X, X, "5 outputs"),
        (X[:, :4], Y, "4 features"),
    ],
)
def test_partial_fit_goes_on_after_a_refusal_as_if_there_was_none(x, y, cause):
    options = {"solver": "sgd", "learning_rate": "invscaling", "random_state": 0}
    mlp, twin = (MLPRegressor(**options).partial_fit(X.astype(np.float32), Y) for _ in range(2))
    with pytest.raises(ValueError, match=cause):
        mlp.partial_fit(x, y)
    assert saved(mlp.partial_fit(X, Y)) == saved(twin.partial_fit(X, Y))


def test_a_step_that_overflows_is_refused_though_its_loss_is_finite():
    mlp = MLPRegressor(solver="sgd", learning_rate_init=1e300, random_state=0)
    with pytest.raises(DivergedError):
        mlp.partial_fit(X[:1], [1e100])
    assert not hasattr(mlp, "n_features_in_")


def test_a_refused_first_partial_fit_does_not_fix_the_classes():
    mlp = MLPClassifier(random_state=0)
    with pytest.raises(DataError, match="not in"):
        mlp.partial_fit(X, Y, classes=[0, 1])
    assert mlp.partial_fit(X, Y, classes=range(4)).classes_.tolist() == [0, 1, 2, 3]


def test_a_refused_prediction_does_not_spoil_the_next_partial_fit():
    mlp = MLPRegressor(random_state=0).partial_fit(X.astype(np.float32), Y)
    with pytest.raises(DataError, match="too large"):
        mlp.predict(X[:1] * 1e300)
    assert len(mlp.partial_fit(X.astype(np.float32), Y).loss_curve_) == 2


@pytest.mark.parametrize(
    "change", [{"activation": "tanh"}, {"precision": "xnor"}, {"loss": "poisson"}]
)
def test_training_on_as_another_kind_of_network_is_refused(change):
    mlp = MLPRegressor(random_state=0).partial_fit(X, Y)
    with pytest.raises(SettingError, match="must stay"):
        mlp.set_params(**change).partial_fit(X, Y)


def test_weights_that_do_not_fit_are_refused_when_assigned():
    mlp = MLPRegressor(max_iter=1, random_state=0).fit(X, Y)
    before = mlp.predict(X)
    with pytest.raises(DataError, match=r"\(5, 100\)"):
        mlp.coefs_ = [matrix.T for matrix in mlp.coefs_]
    with pytest.raises(DataError, match="missing"):
        mlp.intercepts_ = [bias * np.nan for bias in mlp.intercepts_]
    np.testing.assert_array_equal(mlp.predict(X), before)


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_parameters_are_refused_where_scikit_learn_refuses_them(kind):
    def refuses(kind, name, value):
        try:
            kind(**{name: value}).fit(None, None)
        except ValueError as error:
            return f"'{name}' parameter" in str(error)

    theirs = getattr(neural_network, kind.__name__)
    values = (
        -1,
        0,
        0.0,
        0.5,
        1,
        1.0,
        2,
        2**32,
        np.inf,
        np.nan,
        None,
        True,
        np.int8(3),
        np.float32(0.5),
    )
    for name in theirs().get_params():
        for value in values:
            assert refuses(kind, name, value) == refuses(theirs, name, value), (name, value)
    assert all(refuses(kind, name, object()) for name in kind().get_params())


class Screen:
    """Stands for stdout, so that `verbose` calls a function after each epoch."""

    def __init__(self, after_epoch):
        self.write = lambda text: text.startswith("Iteration") and after_epoch(text)


def test_ctrl_c_keeps_the_weights_so_far(monkeypatch):
    def interrupt(text):
        if text.startswith("Iteration 3"):
            raise KeyboardInterrupt

    mlp = MLPClassifier(max_iter=1, random_state=0).fit(WIDER, Y + 1)
    monkeypatch.setattr(sys, "stdout", Screen(interrupt))
    with pytest.raises(KeyboardInterrupt):
        mlp.set_params(max_iter=9, verbose=True).fit(X, Y)
    assert_alike(mlp, MLPClassifier(max_iter=3, random_state=0).fit(X, Y))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_other_threads_get_the_last_whole_fit_without_waiting(monkeypatch, method):
    mlp, seen = MLPRegressor(max_iter=2, random_state=0).partial_fit(X, Y), []
    before = copy.deepcopy(mlp).predict(X)

    def look():
        seen.extend([mlp.predict(X), pickle.loads(pickle.dumps(mlp)).predict(X)])

    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(sys, "stdout", Screen(lambda _: pool.submit(look).result(timeout=60)))
        getattr(mlp.set_params(verbose=True), method)(X, -Y)
    np.testing.assert_allclose(seen, [before] * max(len(seen), 2), atol=1e-12)
    assert not np.allclose(mlp.predict(X), before)


def test_a_convergence_warning_that_is_raised_leaves_the_fitted_model():
    mlp = MLPRegressor(max_iter=2, random_state=0)
    with pytest.warns(ConvergenceWarning) as caught:
        expected = clone(mlp).fit(X, Y).predict(X)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"), pytest.raises(ConvergenceWarning):
        mlp.fit(X, Y)
    np.testing.assert_array_equal(mlp.predict(X), expected)


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_pickles_hold_no_lock_and_train_on(protocol):
    mlp = MLPRegressor(random_state=0).partial_fit(X, Y)
    data = pickle.dumps(mlp, protocol)
    assert b"lock" not in data.lower()
    assert_alike(pickle.loads(data).partial_fit(X, Y), mlp.partial_fit(X, Y))


class Narrow(MLPClassifier):
    def __init__(self, width=3):
        super().__init__((width,), max_iter=5, random_state=0)
        self.width = width

    def fit(self, X, y):
        self.rows_ = len(X)
        return super().fit(X, y)


def test_subclasses_and_isinstance():
    mlp = clone(Narrow(7)).fit(X, Y)
    assert (mlp.coefs_[0].shape, mlp.rows_, repr(mlp)) == ((5, 7), len(X), "Narrow(width=7)")
    assert isinstance(mlp, neural_network.MLPClassifier)
    assert isinstance(MLPRegressor(), neural_network.MLPRegressor)
    assert not isinstance(mlp, neural_network.MLPRegressor)


def test_sample_weights_are_routed_on_request():
    weights, folds = 1 + np.arange(len(X)) % 3, [(np.arange(200), np.arange(200, 230))]
    mlp = MLPRegressor(max_iter=3, random_state=0)
    with sklearn.config_context(enable_metadata_routing=True):
        mlp.set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        mlp.set_partial_fit_request(sample_weight=True)
        results = cross_validate(
            mlp, X, Y, cv=folds, params={"sample_weight": weights}, return_estimator=True
        )
    assert_alike(results["estimator"][0], mlp.fit(X[:200], Y[:200], weights[:200]))


def test_the_built_in_digits_are_scikit_learns():
    digits, theirs, is_test = builtin("digits"), load_digits(), np.arange(1797) % 5 == 4
    np.testing.assert_array_equal(digits.x, theirs.images[~is_test])
    np.testing.assert_array_equal(digits.y, theirs.target[~is_test])


def test_a_grid_search_on_a_dask_cluster_uses_one_thread_a_worker():
    from distributed import Client, LocalCluster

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
