import json

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from support import XOR_X, XOR_Y, blobs

from xornet import NeuralNetwork
from xornet.data.builtin import GATES, builtin
from xornet.data.logic.truth_tables import all_rows
from xornet.explain import explain_step, gate, plots, separability


@pytest.mark.parametrize(("inputs", "separable"), [(2, 14), (3, 104), (4, 1882)])
def test_the_number_of_threshold_functions_each_with_its_proof(inputs, separable):
    x, found = all_rows(inputs), 0
    for index, y in enumerate(all_rows(2**inputs)):
        verdict = separability(x, y)
        if verdict:
            found += 1
            assert ((verdict.weights[0] + x @ verdict.weights[1:] > 0) == y).all()
        elif index % 50 == 0 or inputs < 4:
            rows = np.array(verdict.conflict)
            assert (x[rows[y[rows] == 1]].mean(axis=0) == x[rows[y[rows] == 0]].mean(axis=0)).all()
    assert found == separable


def test_real_points_get_a_small_proof():
    circles = builtin("circles")
    rows = list(separability(circles.x, circles.y).conflict)
    assert len(rows) <= 4
    assert not separability(circles.x[rows], circles.y[rows])


@pytest.mark.parametrize("name", GATES)
def test_hand_wired_gates(name, command):
    assert tuple(gate(name).predict(builtin(name).x).ravel()) == GATES[name]
    assert "step" in command("show", f"gate:{name}").out


def test_a_step_worked_by_hand(command):
    # z = 0 gives a = ½ in both layers. So δ₂ = (½ − 1)·¼ = −⅛, and δ₁ = ¼·2·δ₂ = −1/16.
    arguments = (
        "explain",
        "--x",
        2,
        "--y",
        1,
        "--weights",
        "[[[-1], [0.5]], [[-1], [2]]]",
        "--rate",
        4,
    )
    step = json.loads(command(*arguments, "--json").out)
    first, second = step["layers"]
    assert (step["error"], first["z"], first["a"], first["delta"], second["delta"]) == (
        0.125,
        [0],
        [0.5],
        [-1 / 16],
        [-1 / 8],
    )
    assert (first["new_weights"], second["new_weights"]) == ([[-0.75], [1]], [[-0.5], [2.25]])
    assert "E = ½Σ(y − a)² = 0.125000" in command(*arguments).out
    assert r"\Theta _{ij}" in command(*arguments, "--format", "markdown").out


@pytest.mark.parametrize(
    ("activation", "output", "loss"),
    [("tanh", "sigmoid", "squared"), ("relu", "softmax", "cross-entropy")],
)
def test_a_step_agrees_with_autograd(activation, output, loss):
    net = NeuralNetwork([3, 5, 4, 2], activation, output=output, seed=1, dtype="float64")
    step = explain_step(net, [0.3, -1, 2], [0, 1], 0.1, loss)
    thetas = [torch.tensor(matrix, requires_grad=True) for matrix in net.weights]
    zs = []
    a = torch.tensor([0.3, -1, 2], dtype=float)
    for theta in thetas:
        zs.append(theta[0] + a @ theta[1:])
        a = getattr(torch, activation)(zs[-1])
    error = (
        -zs[-1].log_softmax(0)[1]
        if output == "softmax"
        else ((torch.tensor([0, 1]) - zs[-1].sigmoid()) ** 2).sum() / 2
    )
    assert step.error == pytest.approx(error.item())
    for layer, z, theta in zip(step.layers, zs, thetas, strict=True):
        delta, gradient = torch.autograd.grad(error, (z, theta), retain_graph=True)
        for found, expected in (
            (layer.z, z),
            (layer.delta, delta),
            (layer.gradient, gradient),
            (layer.new_weights, theta - 0.1 * gradient),
        ):
            np.testing.assert_allclose(found, expected.detach(), atol=1e-12)
        np.testing.assert_allclose(layer.finite_difference, gradient, atol=1e-8)


def test_the_command_says_whether_one_neuron_will_do(command):
    assert "rows 1, 2, 3, 4" in command("explain", "A ^ B", "--separable").out
    assert "bias -3 and weights 2, 2" in command("explain", "and", "--separable").out
    assert "no row 9" in command("explain", "xor", "--row", 9, status=1).error


def xor_net(activation="tanh", weights=None, sizes=(2, 2, 1), x=XOR_X, y=XOR_Y, **options):
    net = NeuralNetwork(sizes, activation, output="sigmoid", seed=0)
    net.weights = weights or net.weights
    return net.fit(x, y, **{"epochs": 2000, "optimizer": "sgd", **options}).diagnose(x, y)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("not separable", {"sizes": (2, 1)}),
        ("identical units", {"weights": [np.full((3, 2), 0.5), np.full((3, 1), 0.5)]}),
        ("dead units", {"activation": "relu", "weights": [[[-5, -4], [1, 1], [1, 2]], [0, 1, 1]]}),
        ("saturation", {"weights": [[[30, -30], [9, 1], [2, -9]], [0, 1, 1]]}),
        ("local minimum", {"weights": [[[-1, -1], [9, 9], [2.5, -2.5]], [0, 2, -2]]}),
        ("rate too high", {"learning_rate": 40}),
        ("rate too low", {"learning_rate": 1e-5}),
        ("unscaled inputs", {"x": XOR_X * 5000 + 9000, "epochs": 50}),
        ("contradictory rows", {"x": [*XOR_X, [1, 1]], "y": [*XOR_Y, 1]}),
        ("unfinished", {"epochs": 3}),
    ],
)
def test_each_failure_is_named(name, options):
    assert xor_net(**options)[0].name == name


@pytest.mark.parametrize("activation", ["tanh", "relu", "sigmoid"])
def test_healthy_runs_raise_nothing(activation):
    x, y = blobs()
    noisy = np.where(np.arange(len(y)) % 5, y, (y + 1) % 3)
    for sizes, inputs, targets in (
        ([2, 2, 1], XOR_X, XOR_Y),
        ([2, 1], XOR_X, [0, 0, 0, 1]),
        ([4, 6, 3], x, noisy),
        ([4, 3], x, noisy),
        ([4, 8, 1], 1000 * x, x[:, 0]),
    ):
        assert (
            NeuralNetwork(sizes, activation, seed=0).fit(inputs, targets).diagnose(inputs, targets)
            == []
        )


def test_the_regions_show_a_line_for_each_neuron_and_the_hidden_space_one():
    for plot, lines in (plots.regions, 2), (plots.hidden_space, 1):
        ax = Figure().subplots()
        assert plot(gate("xor"), XOR_X, XOR_Y, ax) is ax
        assert len(ax.collections) == lines + 2


def test_the_confusion_matrix_counts():
    ax = plots.confusion_matrix(gate("or"), XOR_X, XOR_Y, Figure().subplots())
    assert ax.images[0].get_array().tolist() == [[1, 1], [0, 2]]


@pytest.mark.parametrize(
    ("data", "options", "name"),
    [
        ("xor", [], "a.png"),
        ("digits", [], "a.svg"),
        ("moons", ["--kind", "compare"], "a.png"),
        ("xor", [], "a.gif"),
        ("t.csv", [], "a.svg"),
    ],
)
def test_the_command_draws(command, tmp_path, data, options, name):
    x, y = blobs(inputs=2)
    (tmp_path / "t.csv").write_text(
        "$a^{$,b,y\n" + "".join(f"{a},{b},$\\frac{c}$<b>\n" for (a, b), c in zip(x, y, strict=True))
    )
    command(
        "train",
        data,
        *["--target", "y"] * (data == "t.csv"),
        *["--epochs", 5] * (data != "xor"),
        "-o",
        "m",
    )
    command("plot", "m", data, *options, "-o", name)
    if name.endswith("svg"):
        assert "<svg" in (text := (tmp_path / name).read_text())
        assert "<b>" not in text.replace("<!--", "").split("-->")[-1]
    else:
        with Image.open(name) as image:
            assert image.width > 500
            assert (getattr(image, "n_frames", 1) > 10) == name.endswith("gif")


def test_a_picture_that_does_not_suit_says_why(command):
    command("train", "parity:3", "-o", "m")
    assert (
        "two inputs"
        in command("plot", "m", "parity:3", "--kind", "regions", "-o", "a.png", status=1).error
    )
    assert "needs DATA" in command("plot", "m", "--kind", "hidden", "-o", "a.png", status=2).error
    assert "<pre>layer" in gate("xor")._repr_html_()
