"""The figures of `train` and `eval`, against scikit-learn's."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from support import python

import xornet
from xornet.data.dataset import Hints
from xornet.evaluation import score, score_encoded, score_table, tallies
from xornet.evaluation.report import details, headline
from xornet.graph.interface import Column, Interface


def untrained(inputs, outputs, output, interface=None, bias=0):
    net = xornet.NeuralNetwork([inputs, outputs], output=output, seed=0)
    weights = np.random.default_rng(0).normal(size=(inputs + 1, outputs))
    weights[0] += bias
    net.weights = [weights]
    return xornet.Model(net.model.graph, interface or net.model.interface)


def drawn(model, rows):
    """Rows with ties, and classes as likely as the model says."""
    random = np.random.default_rng(1)
    x = random.normal(size=(rows, 3)).round(1)
    chances = model.chances(x)
    y = (chances.cumsum(axis=1)[:, :-1] < random.random((rows, 1))).sum(axis=1)
    return x, y, chances


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(tallies, "_OUTPUTS_AT_ONCE", 500)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("classes", [2, 5])
def test_classes_are_scored_as_by_scikit_learn(small_chunks, classes, is_weighted):
    model = untrained(3, classes, "softmax")
    x, y, chances = drawn(model, 2000)
    weights = np.random.default_rng(2).uniform(0.1, 5, len(y)) if is_weighted else None
    scores, answers, given = (
        score_encoded(model, x, y, weights),
        model.answer(x),
        {"sample_weight": weights},
    )
    aucs = [metrics.roc_auc_score(y == at, chances[:, at], **given) for at in range(classes)]
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(y, answers, **given))
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(y, chances, **given), rel=1e-5)
    assert scores["auc"] == pytest.approx(aucs[1] if classes == 2 else np.mean(aucs))
    for key, oracle in ("recall", metrics.recall_score), ("precision", metrics.precision_score):
        expected = oracle(y, answers, average=None, zero_division=0, **given)
        assert [each[key] or 0 for each in scores["classes"]] == pytest.approx(expected)


def test_values_are_scored_one_by_one(small_chunks):
    model, random = untrained(3, 2, "identity"), np.random.default_rng(1)
    x, weights = random.normal(size=(900, 3)), random.uniform(0.1, 5, 900)
    answers = model.answer(x).astype(float)
    y = answers + random.normal(size=(900, 2)) * [0.1, 3]
    scores = score_encoded(model, x, y, weights)
    for key, oracle in (
        ("rmse", metrics.root_mean_squared_error),
        ("mae", metrics.mean_absolute_error),
        ("r2", metrics.r2_score),
    ):
        expected = oracle(y, answers, sample_weight=weights, multioutput="raw_values")
        assert [each[key] for each in scores["outputs"]] == pytest.approx(expected)
    assert headline(scores) == f"mean R² {expected.mean():.4f} on 900 rows, weighted"


def test_a_constant_target_has_no_r2():
    scores = score(untrained(3, 1, "identity"), np.ones((7, 3)), np.full(7, 0.1))
    assert scores["r2"] is None
    assert "R²" not in headline(scores)


@pytest.mark.parametrize("bias", [[9, 0], [0, 11], [9, 0, 9]])
def test_a_class_that_is_never_predicted_gets_its_best_threshold(command, bias):
    model, rare = untrained(3, len(bias), "softmax", bias=np.array(bias)), np.argmin(bias)
    x, y, chances = drawn(model, 3000)
    y[np.argsort(-chances[:, rare])[:60:2]] = rare
    model.save("m")
    np.savez("d.npz", x=x, y=y)
    found = json.loads(command("eval", "m", "d.npz", "--json").out)["classes"][rare]
    assert (found["recall"], found["precision"]) == (0, None)
    least, recall, precision = found["threshold"].values()
    chosen = chances[:, rare] >= least
    assert recall == pytest.approx(metrics.recall_score(y == rare, chosen))
    assert precision == pytest.approx(metrics.precision_score(y == rare, chosen))
    p, r, _ = metrics.precision_recall_curve(y == rare, chances[:, rare])
    assert metrics.f1_score(y == rare, chosen) > (2 * p * r / (p + r + 1e-12)).max() - 0.02
    text = command("eval", "m", "d.npz").out
    assert f"never predicts {rare} " in text
    assert f"at least {least:g} gives recall {recall:.2%}, precision {precision:.2%}" in text


def test_merging_a_long_ranking_hardly_moves_the_auc(small_chunks, monkeypatch):
    monkeypatch.setattr(tallies, "_MOST_RANKED_VALUES", 2000)
    model = untrained(3, 2, "softmax")
    x, y, chances = drawn(model, 20_000)
    expected = metrics.roc_auc_score(y, chances[:, 1])
    assert score(model, x, y)["auc"] == pytest.approx(expected, abs=1e-5)


def test_thousands_of_classes_take_little_memory_and_few_lines():
    model = untrained(3, 6000, "softmax")
    x, y = np.random.default_rng(0).normal(size=(12_000, 3)), np.arange(12_000) % 6000
    model.run(x[:1])
    tracemalloc.start()
    scores = score(model, x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6
    assert len(scores["classes"]) == 6000
    text = "\n".join(details(scores))
    assert text.count("\n") < 20
    assert "mean of 6,000" in text
    assert "In all, it never predicts" in text


def test_a_label_that_the_model_lacks_is_wrong_and_counted():
    model = untrained(3, 2, "softmax")
    x = np.random.default_rng(0).normal(size=(10, 3))
    scores = score(model, x, np.append(model.answer(x[:8]), [7, 7]))
    assert (scores["accuracy"], scores["unknown_label_rows"]) == (0.8, 2)
    assert details(scores)[-1].endswith("count as wrong: 2.")


def test_several_yes_or_no_targets_are_matched_by_name():
    columns = (
        *(Column(name, "number") for name in "xyz"),
        Column("a", "target"),
        Column("b", "target"),
    )
    interface = Interface("logic", ("no", "yes"), (), ("b", "a"), columns=columns, has_header=True)
    model, random = untrained(3, 2, "sigmoid", interface), np.random.default_rng(0)
    x = random.normal(size=(300, 3))
    chances = model.chances(x)
    y = random.random((300, 2)) < chances
    frame = pd.DataFrame(x, columns=list("xyz"))
    frame[["b", "a"]] = np.where(y, "yes", "no")
    frame.loc[0, "a"] = None
    scores, y, chances = score_table(model, frame, Hints()), y[1:], chances[1:]
    assert scores["rows"] == 299
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(y, chances >= 0.5))
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(y, chances))
    for at, output in enumerate(scores["outputs"]):
        assert output["name"] == "ba"[at]
        assert output["log_loss"] == pytest.approx(metrics.log_loss(y[:, at], chances[:, at]), 1e-4)
    assert "Recall and precision are of 'yes'" in details(scores)[1]


def test_scoring_does_not_import_scikit_learn():
    script = "import sys, xornet.workflow.tabular; print('sklearn' in sys.modules)"
    assert python("-c", script).stdout == "False\n"
