"""Whole fits, constructor and checks included: ReLU, Adam, cross-entropy, float32, random data."""

import warnings
from functools import partial
from statistics import geometric_mean

from timing import print_header, print_row, print_setting, print_target, race, use_cpus
from training_shapes import ODD_SHAPES, SHAPES, data

use_cpus(1)

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.neural_network import MLPClassifier

import xornet

RATE = 1e-3


def fit_xornet(sizes, batch, epochs, x, y, **options):
    net = xornet.NeuralNetwork(sizes, "relu", seed=0)
    options = {"threads": 1, "optimizer": "adam", "loss": "cross-entropy", **options}
    return net.fit(x, y, epochs=epochs, batch_size=batch, learning_rate=RATE, **options)


def fit_sklearn(sizes, batch, epochs, x, y):
    stopping = {"max_iter": epochs, "tol": 0, "n_iter_no_change": epochs}
    with warnings.catch_warnings(action="ignore"):
        return MLPClassifier(sizes[1:-1], batch_size=batch, alpha=0, **stopping).fit(x, y)


def jax_loss(layers, x, y):
    for weights, bias in layers[:-1]:
        x = jax.nn.relu(x @ weights + bias)
    logits = x @ layers[-1][0] + layers[-1][1]
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(y, logits.shape[1])).sum(axis=1).mean()


@jax.jit
def jax_loop(layers, x, y, batches):
    def step(carry, rows):
        layers, mean, square, count = carry
        loss, gradient = jax.value_and_grad(jax_loss)(layers, x[rows], y[rows])
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
        square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, gradient)
        root = jnp.sqrt(1 - 0.999**count)
        rate = RATE * root / (1 - 0.9**count)
        layers = jax.tree.map(
            lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8 * root), layers, mean, square
        )
        return (layers, mean, square, count + 1), loss

    zeros = jax.tree.map(jnp.zeros_like, layers)
    return jax.lax.scan(step, (layers, zeros, zeros, 1.0), batches)[1]


def jax_fit(sizes, batch, epochs, x, y, shuffle=True):
    """JAX's best case: data, first weights and the shuffled order are ready before the clock starts."""
    start = xornet.NeuralNetwork(sizes, "relu", seed=0).weights
    layers = [(jnp.asarray(matrix[1:]), jnp.asarray(matrix[0])) for matrix in start]
    order = np.tile(np.arange(len(x), dtype=np.int32), (epochs, 1))
    order = np.random.default_rng(0).permuted(order, axis=1) if shuffle else order
    arguments = layers, jnp.asarray(x), jnp.asarray(y), jnp.asarray(order.reshape(-1, batch))
    return lambda: jax_loop(*arguments).block_until_ready()


def compare(shapes):
    print_header(
        "Layers", "Batch", "xornet µs a step", "JAX", "scikit-learn", "× JAX", "× scikit-learn"
    )
    ratios = []
    for sizes, batch, rows, epochs in shapes:
        job = sizes, batch, epochs, *data(sizes, rows)
        theirs = np.asarray(jax_fit(*job, shuffle=False)()).reshape(epochs, -1).mean(axis=1)
        np.testing.assert_allclose(fit_xornet(*job, shuffle=False).history.loss, theirs, rtol=0.01)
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
    print_setting("jax", "scikit-learn")
    for shapes in SHAPES, ODD_SHAPES:
        over_jax, over_sklearn = compare(shapes)
        print_target("Over JAX, geometric mean", geometric_mean(over_jax), 2)
        print_target("Over JAX, worst", min(over_jax), 1)
        print_target("Over scikit-learn, geometric mean", geometric_mean(over_sklearn), 25)
        print_target("Over scikit-learn, worst", min(over_sklearn), 2)
        print()
    use_cpus(2)
    sizes, batch, rows, epochs = SHAPES[-1]
    job = sizes, batch, epochs, *data(sizes, rows)
    times = race(
        {threads: partial(fit_xornet, *job, threads=threads) for threads in (1, 2)}, rounds=15
    )
    print_target("784-256-10 on two cores over one", times[1] / times[2], 1.6)


if __name__ == "__main__":
    main()
