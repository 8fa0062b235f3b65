"""What the table recipe learns, on data whose truth is known."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.tree import DecisionTreeRegressor

import xornet
from xornet.data import splits
from xornet.graph.graph import Graph
from xornet.kernels.training.splits import LEAST_LEAF_ROWS
from xornet.training import thresholds
from xornet.training.architecture import Architecture
from xornet.training.category_statistics import FOLDS, category_statistics
from xornet.training.examples import Examples
from xornet.training.fit import Fit
from xornet.training.outliers import without_slips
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
    for rest, fifth in splits.folds(rows, classes, groups, 5):
        assert (len(rest), classes[fifth].sum()) == (480, 3)
        assert not set(groups[rest]) & set(groups[fifth])


@pytest.mark.parametrize("slip", [1e4, 1e6, 1e9])
def test_one_far_target_does_not_scale_a_skewed_model(slip):
    frame, random = numbers(2000, 2)
    truth = np.exp(4 + frame["x0"] + 0.3 * frame["x1"])
    frame["y"] = truth * random.lognormal(0, 0.1, len(frame))
    frame.loc[7, "y"] = slip
    assert np.median(train(frame[:1000]).predict(frame[:1000]) / truth[:1000]) == pytest.approx(
        1, abs=0.05
    )


@pytest.mark.parametrize("row", [11, 13, 14])
def test_a_slip_in_the_target_is_named_and_does_no_harm(row, caplog):
    frame, random = numbers(1000, 2)
    frame["y"] = 50 + 10 * frame["x0"] + random.normal(0, 10, len(frame))
    frame.loc[row, "y"] = 99999
    model = xornet.train(frame, "y")
    assert "99,999 of 'y'" in caplog.text
    assert "leak" not in caplog.text
    assert np.sqrt(np.mean((model.predict(frame) - 50 - 10 * frame["x0"]) ** 2)) < 2.5


def test_a_few_large_claims_among_zeros_are_no_slips():
    y = np.zeros((1000, 2))
    y[:3, 0], y[:8, 1] = 5000, np.geomspace(1000, 20_000, 8)
    np.testing.assert_array_equal(without_slips(y), y)


@pytest.mark.filterwarnings("ignore::xornet.DataWarning")
def test_a_skewed_target_goes_on_in_a_straight_line_too():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.uniform(1, 100, 1000), "u": random.lognormal(0, 0.8, 1000)})
    model = train(frame.assign(y=frame["x"] * frame["u"] * random.lognormal(0, 0.1, 1000)))
    rows = pd.DataFrame({"x": [200, 400, 200, 400], "u": [0.5, 0.5, 3, 3]})
    np.testing.assert_allclose(model.predict(rows), rows["x"] * rows["u"], rtol=0.3)


@pytest.mark.filterwarnings("ignore::xornet.DataWarning")
@pytest.mark.parametrize("spread", [0.3, 1])
def test_each_series_grows_at_its_own_pace(spread):
    random = np.random.default_rng(0)
    bases, stores, t = (
        random.lognormal(4, spread, 10),
        random.integers(10, size=3000),
        random.random(3000),
    )
    frame = pd.DataFrame({"t": t, "store": [f"s{at}" for at in stores]})
    model = train(frame.assign(y=bases[stores] * (1 + 2 * t) * random.lognormal(0, 0.05, 3000)))
    answers = model.predict({"t": [2] * 10, "store": [f"s{at}" for at in range(10)]})
    np.testing.assert_allclose(answers, 5 * bases, rtol=0.15)


@pytest.mark.filterwarnings("ignore::xornet.DataWarning")
def test_the_straight_line_ends_and_a_logarithm_has_none():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.random(500), "size": random.lognormal(0, 2.5, 500)})
    model = train(frame.assign(y=5 * frame["x"] + np.log(frame["size"])))
    largest = frame["size"].max()
    answers = model.predict({"x": [-999, -9999, 0, 0], "size": [1, 1, largest, 5 * largest]})
    assert answers[0] == answers[1] > -25
    assert answers[3] == pytest.approx(answers[2], abs=1.7)


@pytest.mark.filterwarnings("ignore::xornet.DataWarning")
@pytest.mark.parametrize("days", [550, 730])
def test_two_years_or_less_show_a_season(days):
    truth = 100 + 20 * np.sin(np.arange(days + 365) * 2 * np.pi / 365.25)
    frame = pd.DataFrame({"day": pd.date_range("2021-01-01", periods=len(truth))})
    frame["y"] = truth + np.random.default_rng(0).normal(0, 2, len(truth))
    assert np.sqrt(np.mean((train(frame[:days]).predict(frame[days:]) - truth[days:]) ** 2)) < 5


def test_rows_of_negligible_weight_count_for_nothing():
    frame, _ = numbers(2000, 2)
    truth, counts = np.sin(3 * frame["x0"]), np.arange(2000) < 1000
    frame = frame.assign(
        y=np.where(counts, truth, 1000 * frame["x1"]), w=np.where(counts, 1, 1e-12)
    )
    assert np.std(train(frame, weight="w").predict(frame[:1000]) - truth[:1000]) < 0.1


def test_small_categories_are_told_apart_from_the_numbers_effects():
    frame, random = numbers(13_000, 1)
    effects, codes = random.normal(size=3000), random.integers(3000, size=len(frame))
    frame = frame.assign(item=[f"i{at}" for at in codes], y=effects[codes] + 3 * frame["x0"])
    is_seen = np.isin(codes[10_000:], codes[:10_000])
    fresh = frame[10_000:][is_seen]
    assert np.std(train(frame[:10_000]).predict(fresh) - fresh["y"]) < 0.3


def test_an_amount_is_never_predicted_below_zero():
    frame, random = numbers(1500, 3)
    frame["y"] = np.maximum(10 * frame["x0"] + random.normal(0, 3, len(frame)), 0)
    assert train(frame).predict(frame).min() == 0


def test_targets_too_small_for_float32_are_refused():
    frame, _ = numbers(50, 1)
    with pytest.raises(xornet.DataError, match="smaller unit"):
        train(frame.assign(y=1e-50 * frame["x0"]))
