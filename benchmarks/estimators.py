"""The estimators against scikit-learn's, on one core, after checking that they learn the same."""

import warnings
from functools import partial
from statistics import geometric_mean

from timing import print_header, print_row, print_setting, print_target, race, use_cpus
from training_shapes import SHAPES, data

use_cpus(1)

import numpy as np
from scipy import sparse
from sklearn import neural_network

import xornet

KINDS = {"xornet": xornet.MLPClassifier, "scikit-learn": neural_network.MLPClassifier}


def compare(name, use, **timing):
    """`use(kind)` gives the call to time."""
    ours, theirs = race({name: use(kind) for name, kind in KINDS.items()}, **timing).values()
    print_row(name, 1e6 * ours, 1e6 * theirs, theirs / ours)
    return theirs / ours


def compare_fits(name, x, y, **options):
    def fit(kind):
        return kind(random_state=0, **options).fit(x, y)

    np.testing.assert_allclose(*(fit(kind).loss_ for kind in KINDS.values()), rtol=0.03)
    return compare(name, lambda kind: partial(fit, kind), rounds=3)


def main():
    warnings.simplefilter("ignore")
    print_setting("scikit-learn")
    print_header("Call", "xornet µs", "scikit-learn µs", "Ratio")
    fits = []
    for sizes, batch, rows, epochs in SHAPES:
        options = {
            "hidden_layer_sizes": sizes[1:-1],
            "batch_size": batch,
            "max_iter": epochs,
            "n_iter_no_change": epochs,
        }
        fits.append(
            compare_fits(f"`fit` {'-'.join(map(str, sizes))}", *data(sizes, rows), **options)
        )
    x, y = data((16, 100, 26), 2000)
    x = x.astype(np.float64)
    compare_fits("`fit` 16-100-26, float64, early stopping", x, y, early_stopping=True)
    compare_fits("`fit` 16-100-26, float64, `lbfgs`", x, y, solver="lbfgs", max_iter=20)
    words = sparse.random_array((2000, 20_000), density=0.002, format="csr", rng=0)
    compare_fits("`fit` 20000-100-26, sparse", words, y, max_iter=2)

    def fitted(kind):
        return kind(random_state=0).partial_fit(x, y, classes=range(26))

    def online(mlp):
        return mlp.partial_fit(x[:1], y[:1]).predict(x[1:2])

    learn = compare(
        "`partial_fit`, one row", lambda kind: partial(fitted(kind).partial_fit, x[:1], y[:1])
    )
    answer = compare(
        "`predict_proba`, one row", lambda kind: partial(fitted(kind).predict_proba, x[:1])
    )
    compare("`partial_fit` and `predict` in turn", lambda kind: partial(online, fitted(kind)))
    compare("`predict`, 2,000 rows", lambda kind: partial(fitted(kind).predict, x))
    print()
    print_target("`fit` on the six shapes, geometric mean", geometric_mean(fits), 20)
    print_target("`fit` on the six shapes, worst", min(fits), 2)
    print_target("`partial_fit` on one row", learn, 10)
    print_target("`predict_proba` on one row", answer, 10)


if __name__ == "__main__":
    main()
