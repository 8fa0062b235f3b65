"""The trainer against the textbook example, PyTorch and scikit-learn."""

import runpy

import numpy as np
import pytest
import torch
from sklearn.neural_network import MLPClassifier
from support import ROOT, XOR_X, XOR_Y, assert_same_weights, blobs, python

from xornet import NeuralNetwork

EXAMPLE = ROOT / "examples" / "main.py"


def test_the_example_learns_xor():
    lines = python(EXAMPLE).stdout.splitlines()[-4:]
    np.testing.assert_allclose([float(line.split()[-1]) for line in lines], XOR_Y, atol=0.1)


@pytest.mark.parametrize("batch_size", [1, 3, 4], ids=["online", "mini-batch", "full batch"])
def test_plain_descent_follows_the_example(batch_size):
    textbook = runpy.run_path(EXAMPLE)["NeuralNetwork"]([2, 3, 2, 1])
    net = NeuralNetwork([2, 3, 2, 1], "sigmoid", dtype="float64")
    net.weights = textbook.weights
    options = {"optimizer": "sgd", "loss": "squared", "learning_rate": 2, "shuffle": False}
    net.fit(XOR_X, XOR_Y, epochs=200, batch_size=batch_size, **options)
    batches = [slice(at, at + batch_size) for at in range(0, 4, batch_size)]
    losses = [
        sum(textbook.step(XOR_X[b], XOR_Y[b, None], 2) * len(XOR_X[b]) / 4 for b in batches)
        for _ in range(200)
    ]
    assert_same_weights(net.weights, textbook.weights, atol=1e-10)
    np.testing.assert_allclose(net.history.loss, losses, atol=1e-12)


TORCH_OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "momentum": lambda groups, lr: torch.optim.SGD(groups, lr, momentum=0.9),
    "nesterov": lambda groups, lr: torch.optim.SGD(groups, lr, momentum=0.9, nesterov=True),
    "adam": torch.optim.Adam,
}


def through_sign(x):
    return torch.where(x >= 0, 1.0, -1.0) + x.clamp(-1, 1) - x.clamp(-1, 1).detach()


def train_in_torch(net, x, y, optimizer, rate, decay, epochs, batch):
    weights = [torch.tensor(matrix[1:], requires_grad=True) for matrix in net.weights]
    biases = [torch.tensor(matrix[0], requires_grad=True) for matrix in net.weights]
    scales = [norm and torch.tensor(norm.scale, requires_grad=True) for norm in net.norms]
    is_binary = [layer.grid is not None for layer in net._architecture.layers]
    plain = [*biases, *(scale for scale in scales if scale is not None)]
    descent = TORCH_OPTIMIZERS[optimizer](
        [{"params": weights, "weight_decay": decay}, {"params": plain}], rate
    )
    for start in [*range(0, len(x), batch)] * epochs:
        a = torch.tensor(x[start : start + batch])
        for w, bias, scale, binary in zip(weights, biases, scales, is_binary, strict=True):
            z = a @ (w + (through_sign(w) * w.abs().mean(0) - w).detach() if binary else w)
            z = (
                z + bias
                if scale is None
                else torch.nn.functional.batch_norm(z, None, None, scale, bias, True)
            )
            a = through_sign(z) if net.precision == "xnor" else z.tanh()
        descent.zero_grad()
        torch.nn.functional.cross_entropy(z, torch.tensor(y[start : start + batch])).backward()
        descent.step()
        for w, binary in zip(weights, is_binary, strict=True):
            w.data = w.data.clamp(-1, 1) if binary else w.data
    return [torch.vstack(pair).detach().numpy() for pair in zip(biases, weights, strict=True)]


@pytest.mark.parametrize(
    ("precision", "optimizer", "rate"),
    [
        *(("float", name, 0.05) for name in TORCH_OPTIMIZERS),
        ("binary-weight", "adam", 0.2),
        ("xnor", "momentum", 0.5),
    ],
)
def test_training_follows_pytorch(precision, optimizer, rate):
    x, y = blobs(50)
    net = NeuralNetwork([4, 19, 21, 3], precision=precision, seed=0, dtype="float64")
    expected = train_in_torch(net, x, y, optimizer, rate, 0.01, epochs=4, batch=20)
    options = {
        "optimizer": optimizer,
        "learning_rate": rate,
        "weight_decay": 0.01,
        "shuffle": False,
    }
    net.fit(x, y, epochs=4, batch_size=20, **options)
    assert_same_weights(net.weights, expected, atol=1e-7)


def test_momentum_follows_scikit_learn():
    x, y = blobs(60)
    options = {
        "solver": "sgd",
        "alpha": 0,
        "batch_size": 16,
        "learning_rate_init": 0.02,
        "shuffle": False,
    }
    theirs = MLPClassifier([7], **options).partial_fit(x, y, classes=[0, 1, 2])
    del theirs._optimizer
    net = NeuralNetwork([4, 7, 3], "relu", dtype="float64")
    net.weights = map(np.vstack, zip(theirs.intercepts_, theirs.coefs_, strict=True))
    for _ in range(10):
        theirs.partial_fit(x, y)
        net.fit(
            x, y, epochs=1, batch_size=16, optimizer="nesterov", learning_rate=0.02, shuffle=False
        )
    np.testing.assert_allclose(net.predict(x), theirs.predict_proba(x), atol=1e-10)
