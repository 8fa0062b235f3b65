"""What the table recipe learns, on data whose truth is known."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.tree import DecisionTreeRegressor

import xornet
from xornet.graph.graph import Graph
from xornet.kernels.splits import LEAST_LEAF_ROWS
from xornet.training import table_recipe, thresholds
from xornet.training.architecture import Architecture
from xornet.training.category_statistics import FOLDS, category_statistics
from xornet.training.examples import Examples
from xornet.training.fit import Fit
from xornet.training.ramps import Ramps
from xornet.training.settings import Settings
from xornet.training.state import State


def train(frame, target="y", **options):
    return xornet.train(frame, target, verbose=False, **options)


def numbers(rows, columns, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(random.normal(size=(rows, columns))).add_prefix("x"), random


@pytest.mark.parametrize("strength", [0, 1, 3])
def test_a_rare_class_gets_its_true_rate(strength):
    frame, random = numbers(40_000, 5, strength)
    risk = strength * frame["x0"] + random.logistic(size=len(frame))
    frame["y"] = risk > np.quantile(risk[:6000], 0.99)
    chances = train(frame[:6000]).predict_proba(frame[6000:].clip(-4, 4))[:, 1]
    assert chances.mean() == pytest.approx(0.01, rel=0.2)


def test_many_copies_of_a_row_do_not_move_the_others_probabilities():
    frame, random = numbers(3000, 4)
    truth = expit(2 * frame["x0"] - 4)
    frame["y"] = random.random(len(frame)) < truth
    copies = pd.DataFrame({"x0": -3.0, "x1": 0.0, "x2": 0.0, "x3": 0.0, "y": [False] * 3000})
    chances = train(pd.concat([frame, copies])).predict_proba(frame)[:, 1]
    assert chances.mean() == pytest.approx(frame["y"].mean(), rel=0.15)


@pytest.mark.parametrize("precision", ["float", "xnor"])
def test_probabilities_are_near_the_true_ones(precision):
    frame, random = numbers(4000, 3)
    truth = expit(3 * frame["x0"] * np.sign(frame["x1"]))
    frame["y"] = random.random(len(frame)) < truth
    chances = train(frame, precision=precision).predict_proba(frame)[:, 1]
    assert np.abs(chances - truth).mean() < (0.05 if precision == "float" else 0.09)
    assert chances[truth > 0.99].mean() > (0.97 if precision == "float" else 0.9)


def test_sharp_thresholds_are_found():
    frame, _ = numbers(8000, 8)
    frame["y"] = (frame["x0"] > 0.371) & (frame["x1"] < 0.813) | (frame["x2"] > 1.9)
    fresh = frame[4000:].clip(-3.5, 3.5).astype({"y": bool})
    assert (train(frame[:4000]).predict(fresh) != fresh["y"]).mean() < 0.004


def test_a_thousand_categories_are_all_used(tmp_path):
    random = np.random.default_rng(0)
    means, stores = random.normal(0, 10, 999), random.integers(999, size=15_000)
    frame = pd.DataFrame({"store": [f"s{at}" for at in stores], "x": random.random(len(stores))})
    frame["y"] = means[stores] + 3 * frame["x"] + random.normal(size=len(stores))
    train(frame[:12_000], epochs=10).save(tmp_path / "m")
    model = xornet.load(tmp_path / "m")
    assert np.std(model.predict(frame[12_000:]) - frame["y"][12_000:]) < 1.2
    with pytest.warns(xornet.DataWarning, match="'new' in 'store'"):
        assert abs(model.predict({"store": "new", "x": 0.5})[0] - frame["y"].mean()) < 3


def test_categories_that_mean_nothing_are_not_learned_by_heart():
    frame, random = numbers(4000, 1)
    frame["tag"] = [f"t{at}" for at in random.integers(600, size=len(frame))]
    frame["y"] = frame["x0"] + random.normal(size=len(frame))
    assert np.std(train(frame).predict(frame) - frame["x0"]) < 0.2


def test_many_categories_take_no_matrix_of_rows_by_categories():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(200, size=(40_000, 10))).add_prefix("c").astype("category")
    frame["y"] = random.normal(size=len(frame))
    train(frame[:2000], epochs=1)
    tracemalloc.start()
    train(frame, epochs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(frame) * 2000 * 4 / 2


@pytest.mark.parametrize("rounded", [False, True])
def test_a_target_over_orders_of_magnitude_is_right_at_both_ends(rounded):
    random = np.random.default_rng(0)
    x = random.uniform(-1, 3, 3000)
    y = np.exp(3 * x + random.normal(0, 0.2, len(x)))
    model = train(pd.DataFrame({"x": x, "y": y.round() if rounded else y}), task="regression")
    grid = np.linspace(1 if rounded else -0.9, 2.9, 20)
    np.testing.assert_allclose(model.predict({"x": grid}), np.exp(3 * grid), rtol=0.15)


def test_a_straight_line_goes_on_past_the_training_range():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.uniform(0, 10, 500), "other": random.normal(size=500)})
    model = train(frame.assign(y=3 * frame["x"] + 2))
    with pytest.warns(xornet.DataWarning, match="outside"):
        answers = model.predict({"x": [20, -10, 5], "other": [0, 0, 30]})
    np.testing.assert_allclose(answers, [62, -28, 17], atol=3)


def test_a_curve_that_has_levelled_off_stays_level():
    x = np.random.default_rng(0).uniform(0, 10, 1000)
    model = train(pd.DataFrame({"x": x, "y": np.minimum(x, 6)}))
    with pytest.warns(xornet.DataWarning, match="outside"):
        assert model.predict({"x": 20})[0] == pytest.approx(6, abs=0.4)


def test_weights_move_the_probabilities():
    frame, random = numbers(2000, 2)
    frame["y"] = random.random(len(frame)) < 0.5
    model = train(frame.assign(w=np.where(frame["y"], 3, 1)), weight="w")
    assert model.predict_proba(frame)[:, 1].mean() == pytest.approx(0.75, abs=0.03)


def test_a_simple_table_gets_a_small_model_and_a_hard_one_does_not():
    frame, random = numbers(400, 4)
    kind = random.integers(3, size=len(frame))
    simple = train(frame.assign(x0=frame["x0"] + 9 * kind, y=kind))
    hard = train(frame.assign(y=np.sin(6 * frame["x0"])))
    assert simple.layer_sizes == "4-16-3"
    assert len(hard.layer_sizes.split("-")) > 9


def test_threads_do_not_change_the_model():
    frame, _ = numbers(300, 3)
    frame["y"] = frame["x0"] * frame["x1"]
    one, two = (train(frame, threads=threads, epochs=5).predict(frame) for threads in (1, 2))
    np.testing.assert_array_equal(one, two)


@pytest.mark.parametrize("seed", range(5))
def test_the_best_split_is_scikit_learns(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(200, 4)).round(1).astype(np.float32)
    y, leaves = random.normal(size=(200, 2)), random.integers(2, size=200)
    order = np.argsort(x.T, axis=1).astype(np.int32, order="C")
    values = np.ascontiguousarray(np.sort(x.T, axis=1))
    for leaf, (gain, column, level) in enumerate(thresholds._split(order, values, leaves, 2, y)):
        tree = DecisionTreeRegressor(max_depth=1, min_samples_leaf=LEAST_LEAF_ROWS)
        tree = tree.fit(x[leaves == leaf], y[leaves == leaf]).tree_
        squares = 2 * tree.impurity * tree.n_node_samples
        assert (column, level) == (tree.feature[0], pytest.approx(tree.threshold[0], abs=1e-6))
        assert gain == pytest.approx(squares[0] - squares[1:].sum())


def test_a_rows_own_target_is_not_in_its_statistic():
    random = np.random.default_rng(0)
    codes, folds = random.integers(20, size=600), random.integers(FOLDS, size=600)
    y = (codes - 9.5 + random.normal(size=600))[:, None]
    table, by_row = category_statistics(codes, 20, y, np.ones(600), folds)
    others = [
        y[(codes == code) & (folds != fold)].mean() for code, fold in zip(codes, folds, strict=True)
    ]
    np.testing.assert_allclose(by_row[:, 0], others, rtol=0.01)
    np.testing.assert_allclose(table[:, 0], [0, *(y[codes == at].mean() for at in range(20))], 0.01)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_trainer_makes_the_features_that_the_graph_does(is_sorted):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(50, 40)).astype(np.float32), random.normal(size=(50, 1))
    sources = np.sort(random.integers(40, size=203)) if is_sorted else random.integers(40, size=203)
    centres, slopes, shifts = random.normal(size=(3, 203))
    ramps = Ramps(sources, centres, slopes > 0.5, slopes, shifts, -np.ones(203), np.ones(203))
    features = np.ascontiguousarray(Graph.chain(40, ramps.layers()).forward(x))
    np.testing.assert_allclose(
        xornet.Model(Graph.chain(40, ramps.layers())).run(x), features, atol=1e-6
    )
    architecture, learned = Architecture((203, 5, 1), "tanh", "identity", "float", "float32"), []
    for examples in (
        Examples(x, y, 1, np.arange(50), ramps=ramps),
        Examples(features, y, 1, np.arange(50)),
    ):
        random = np.random.default_rng(1)
        state = State.of(architecture, "sgd", architecture.initial(random))
        Fit(state, examples, Settings(3, 16, "sgd", 0.01), random).run()
        learned.append(state.parameters().weights[0])
    np.testing.assert_allclose(*learned, atol=1e-5)


def test_decoupled_decay_is_pytorchs_adamw():
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(0)
    x, y = random.normal(size=(40, 6)), random.normal(size=(40, 2))
    architecture = Architecture((6, 2), "relu", "identity", "float", "float64")
    start = architecture.initial(random)
    state = State.of(architecture, "adam", start)
    settings = Settings(20, 40, learning_rate=0.05, decoupled_decay=0.7, beta2=0.95)
    Fit(state, Examples(x, y, 2, np.arange(40)), settings, random).run()
    bias, weights = (
        torch.tensor(part, requires_grad=True) for part in np.split(start.weights[0], [1])
    )
    groups = [{"params": [bias], "weight_decay": 0}, {"params": [weights], "weight_decay": 0.7}]
    optimiser = torch.optim.AdamW(groups, 0.05, (0.9, 0.95))
    for _ in range(20):
        optimiser.zero_grad()
        ((torch.tensor(x) @ weights + bias - torch.tensor(y)).square().sum() / 80).backward()
        optimiser.step()
    expected = torch.cat([bias, weights]).detach()
    np.testing.assert_allclose(state.parameters().weights[0], expected, atol=1e-9)


def test_folds_keep_groups_whole_and_share_out_a_rare_class():
    random = np.random.default_rng(0)
    rows, groups = random.permutation(600), np.arange(600) // 3
    classes = (groups < 5).astype(int)
    for rest, fifth in table_recipe.folds(rows, classes, groups, 5):
        assert (len(rest), classes[fifth].sum()) == (480, 3)
        assert not set(groups[rest]) & set(groups[fifth])
