"""Whole fits, constructor and checks included: ReLU, Adam, cross-entropy, random data."""

import warnings
from functools import partial
from statistics import geometric_mean

from timing import print_header, print_row, print_setting, print_target, race, use_cpus
from training_shapes import ODD_SHAPES, SHAPES, data

use_cpus(1)

import jax
import jax.numpy as jnp
import numpy as np
import torch
from sklearn.neural_network import MLPClassifier

import xornet

RATE = 1e-3
TYPES = "float32", "bfloat16"


def fit_xornet(sizes, batch, epochs, x, y, dtype="float32", **options):
    net = xornet.NeuralNetwork(sizes, "relu", seed=0, dtype=dtype)
    options = {"threads": 1, "optimizer": "adam", "loss": "cross-entropy", **options}
    return net.fit(x, y, epochs=epochs, batch_size=batch, learning_rate=RATE, **options)


def fit_sklearn(sizes, batch, epochs, x, y):
    stopping = {"max_iter": epochs, "tol": 0, "n_iter_no_change": epochs}
    with warnings.catch_warnings(action="ignore"):
        return MLPClassifier(sizes[1:-1], batch_size=batch, alpha=0, **stopping).fit(x, y)


def jax_loss(layers, x, y, dtype):
    for index, (weights, bias) in enumerate(layers):
        x = jax.nn.relu(x) if index else x
        factors = x.astype(dtype), weights.astype(dtype)
        x = jnp.matmul(*factors, preferred_element_type=jnp.float32) + bias
    return -(jax.nn.log_softmax(x) * y).sum(axis=1).mean()


@partial(jax.jit, static_argnames="dtype")
def jax_loop(layers, batches, dtype):
    def step(carry, batch):
        layers, mean, square, count = carry
        gradient = jax.grad(jax_loss)(layers, *batch, dtype)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
        square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, gradient)
        root = jnp.sqrt(1 - 0.999**count)
        rate = RATE * root / (1 - 0.9**count)
        layers = jax.tree.map(
            lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8 * root), layers, mean, square
        )
        return (layers, mean, square, count + 1), None

    zeros = jax.tree.map(jnp.zeros_like, layers)
    return jax.lax.scan(step, (layers, zeros, zeros, 1.0), batches)[0][0]


def batches_of(sizes, batch, epochs, x, y, shuffle):
    """Stacked before the clock starts, with one-hot targets."""
    order = np.tile(np.arange(len(x)), (epochs, 1))
    order = np.random.default_rng(0).permuted(order, axis=1) if shuffle else order
    order = order.reshape(-1, batch)
    return x[order], np.eye(sizes[-1], dtype=np.float32)[y[order]]


def jax_fit(sizes, batch, epochs, x, y, shuffle=True, dtype="float32"):
    """JAX's best case: one compiled scan over ready batches, with no history of the loss."""
    start = xornet.NeuralNetwork(sizes, "relu", seed=0).weights
    layers = [(jnp.asarray(matrix[1:]), jnp.asarray(matrix[0])) for matrix in start]
    inputs, targets = batches_of(sizes, batch, epochs, x, y, shuffle)
    batches = jnp.asarray(inputs, dtype), jnp.asarray(targets)
    return lambda: jax.block_until_ready(jax_loop(layers, batches, dtype))


def torch_fit(sizes, batch, epochs, x, y, shuffle=True, dtype="float32"):
    """With ready batches, fused Adam and, for bfloat16, autocast."""
    start = xornet.NeuralNetwork(sizes, "relu", seed=0).weights
    inputs, targets = map(torch.from_numpy, batches_of(sizes, batch, epochs, x, y, shuffle))
    inputs, classes = inputs.to(getattr(torch, dtype)), targets.argmax(2)

    def fit():
        layers = [[torch.tensor(a, requires_grad=True) for a in (m[1:], m[0])] for m in start]
        adam = torch.optim.Adam([a for layer in layers for a in layer], RATE, fused=True)
        for a, wanted in zip(inputs, classes, strict=True):
            with torch.autocast("cpu", enabled=dtype == "bfloat16"):
                for index, (weights, bias) in enumerate(layers):
                    a = torch.addmm(bias, a.relu() if index else a, weights)
                loss = torch.nn.functional.cross_entropy(a, wanted)
            adam.zero_grad()
            loss.backward()
            adam.step()
        return [[a.detach() for a in layer] for layer in layers]

    return fit


def check_same_loss(job, peer, dtype="float32"):
    """On the rows trained on, after the same batches."""
    sizes, *_, x, y = job
    ours = [(matrix[1:], matrix[0]) for matrix in fit_xornet(*job, dtype, shuffle=False).weights]
    theirs = [[np.asarray(a) for a in layer] for layer in peer(*job, False, dtype)()]
    losses = [jax_loss(layers, x, np.eye(sizes[-1])[y], "float32") for layers in (ours, theirs)]
    np.testing.assert_allclose(*losses, rtol=0.02)


def in_bfloat16(shapes):
    peers = {"JAX": jax_fit, "PyTorch": torch_fit}
    cases = [(name, peer, dtype) for name, peer in peers.items() for dtype in TYPES]
    names = [f"{name}, {dtype}" for name, _, dtype in cases]
    print_header("Layers", "Batch", "xornet µs a step, float32", "bfloat16", *names, "Ratio")
    ratios = []
    for sizes, batch, rows, epochs in shapes:
        job = sizes, batch, epochs, *data(sizes, rows)
        for peer in peers.values():
            check_same_loss(job, peer, "bfloat16")
        contenders = [partial(fit_xornet, *job, dtype) for dtype in TYPES]
        contenders += [peer(*job, dtype=dtype) for _, peer, dtype in cases]
        times = list(race(dict(enumerate(contenders))).values())
        ratios.append(min(times[2:]) / times[1])
        in_steps = (1e6 * seconds * batch / (epochs * rows) for seconds in times)
        print_row("-".join(map(str, sizes)), batch, *in_steps, ratios[-1])
    print()
    print_target("bfloat16 over the fastest peer, worst", min(ratios), 1.9)


def compare(shapes):
    print_header(
        "Layers", "Batch", "xornet µs a step", "JAX", "scikit-learn", "× JAX", "× scikit-learn"
    )
    ratios = []
    for sizes, batch, rows, epochs in shapes:
        job = sizes, batch, epochs, *data(sizes, rows)
        check_same_loss(job, jax_fit)
        contenders = [partial(fit_xornet, *job), jax_fit(*job), partial(fit_sklearn, *job)]
        ours, *peers = race(dict(enumerate(contenders)), rounds=5).values()
        ratios.append([peer / ours for peer in peers])
        steps = epochs * rows / batch
        print_row(
            "-".join(map(str, sizes)),
            batch,
            *(1e6 * t / steps for t in (ours, *peers)),
            *ratios[-1],
        )
    print()
    return zip(*ratios, strict=True)


def main():
    print_setting("jax", "torch", "scikit-learn")
    for shapes in SHAPES, ODD_SHAPES:
        over_jax, over_sklearn = compare(shapes)
        print_target("Over JAX, geometric mean", geometric_mean(over_jax), 2.3)
        print_target("Over JAX, worst", min(over_jax), 1)
        print_target("Over scikit-learn, geometric mean", geometric_mean(over_sklearn), 25)
        print_target("Over scikit-learn, worst", min(over_sklearn), 2)
        print()
    in_bfloat16(SHAPES[-2:])
    use_cpus(2)
    sizes, batch, rows, epochs = SHAPES[-1]
    job = sizes, batch, epochs, *data(sizes, rows)
    times = race(
        {threads: partial(fit_xornet, *job, threads=threads) for threads in (1, 2)}, rounds=15
    )
    print_target("784-256-10 on two cores over one", times[1] / times[2], 1.6)


if __name__ == "__main__":
    main()
