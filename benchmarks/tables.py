"""`xornet.train` on real tables against scikit-learn's defaults, and `predict` on a large file.

Test rows are every fifth. The error is the share of wrong labels, or the RMSE, as a mean of 3 seeds.
"""

import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from timing import (
    SHARED,
    peak_mib,
    print_header,
    print_row,
    print_setting,
    print_target,
    race,
    use_cpus,
)

use_cpus(2)

import numpy as np
import pandas as pd
from sklearn import compose, ensemble, impute, neural_network, pipeline, preprocessing

import xornet

# File, pandas' options, target, task.
TABLES = [
    ("winequality-white.csv", {"sep": ";"}, "quality", "regression"),
    (
        "bank-additional.csv",
        {"sep": ";", "usecols": lambda name: name != "duration"},
        "y",
        "classification",
    ),
    ("letter-recognition.data", {"header": None}, "0", "classification"),
    ("concrete.csv", {}, "strength", "regression"),
    ("abalone.csv", {"header": None}, "8", "regression"),
]


def with_xornet(frame, target, task, seed):
    return xornet.train(frame, target, task=task, seed=seed, verbose=False)


def with_sklearn(classifier, regressor, frame, target, task, seed):
    numbers = compose.make_column_selector(dtype_include="number")
    prepare = compose.make_column_transformer(
        (
            pipeline.make_pipeline(
                impute.SimpleImputer(strategy="median"), preprocessing.StandardScaler()
            ),
            numbers,
        ),
        remainder=preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    learner = classifier(random_state=seed)
    if task == "regression":
        learner = compose.TransformedTargetRegressor(
            regressor(random_state=seed), transformer=preprocessing.StandardScaler()
        )
    return pipeline.make_pipeline(prepare, learner).fit(frame.drop(columns=target), frame[target])


LEARNERS = {
    "xornet": with_xornet,
    "MLP": partial(with_sklearn, neural_network.MLPClassifier, neural_network.MLPRegressor),
    "Trees": partial(
        with_sklearn,
        ensemble.HistGradientBoostingClassifier,
        ensemble.HistGradientBoostingRegressor,
    ),
}


def error_and_time(learn, frame, target, task):
    is_test, results = np.arange(len(frame)) % 5 == 4, []
    for seed in range(3):
        start = time.perf_counter()
        model = learn(frame[~is_test], target, task, seed)
        seconds, y = time.perf_counter() - start, frame[target][is_test].to_numpy()
        answers = model.predict(frame[is_test].drop(columns=target))
        results.append(
            (
                np.sqrt(np.mean((answers - y) ** 2))
                if task == "regression"
                else np.mean(answers != y),
                seconds,
            )
        )
    errors, times = np.transpose(results)
    return float(errors.mean()), float(np.median(times))


def accuracy():
    print_header("Table", *(f"{name} error" for name in LEARNERS), "xornet s", "MLP s")
    ratios = []
    for name, options, target, task in TABLES:
        frame = pd.read_csv(SHARED / "tables" / name, **options).rename(columns=str)
        errors, times = zip(
            *(error_and_time(learn, frame, target, task) for learn in LEARNERS.values()),
            strict=True,
        )
        print_row(name, *(f"{error:.3g}" for error in errors), *times[:2])
        ratios.append((errors[0] / errors[1], errors[0] / errors[2], times[0] / max(times[1], 3)))
    print()
    to_mlp, to_trees, times = zip(*ratios, strict=True)
    print_target("Error below the MLP's", 100 - 100 * geometric_mean(to_mlp), 20, "%")
    print_target("Error below the trees'", 100 - 100 * geometric_mean(to_trees), 5, "%")
    print_target("Time against the MLP's or 3 s, worst", max(times), 1, at_most=True)


def streaming():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(50, 20, (100_000, 17)).round(3)).add_prefix("x")
    frame = frame.assign(
        **{name: random.choice(["north", "south", "east", "west"], len(frame)) for name in "abc"}
    )
    model = xornet.train(frame[:5000].assign(y=frame["x0"] + frame["x1"]), "y", verbose=False)
    header, body = frame.to_csv(index=False).split("\n", 1)
    with tempfile.TemporaryDirectory() as folder:
        saved, one, million, more = (
            Path(folder, name) for name in ("model", "one", "million", "more")
        )
        model.save(saved)
        frame[:1].to_csv(one, index=False)
        for path, copies in (million, 10), (more, 100):
            with path.open("w") as file:
                file.writelines([header + "\n", *[body] * copies])
        x = np.concatenate([rows.x for rows in model.read(frame)])
        calls = [
            partial(peak_mib, "predict", saved, million),
            partial(pd.read_csv, million),
            partial(peak_mib, "predict", saved, one),
            partial(model.run, x),
        ]
        whole, reading, start, tenth = race(dict(enumerate(calls)), rounds=3).values()
        print_header("`predict`, 1M rows, s", "`read_csv`", "Start-up", "Network")
        print_row(whole, reading, start, 10 * tenth)
        print()
        print_target(
            "`predict`, against 2 × `read_csv` + start-up + network",
            whole / (2 * reading + start + 10 * tenth),
            1,
            at_most=True,
        )
        # A child starts with its parent's peak, so a small process has to launch these.
        script = "import sys; from timing import peak_mib; print(peak_mib(*sys.argv[1:]))"
        peaks = [
            float(
                subprocess.check_output(
                    [sys.executable, "-c", script, "predict", saved, path],
                    cwd=Path(__file__).parent,
                )
            )
            for path in (million, more)
        ]
        print(
            f"- Peak memory: {peaks[0]:.0f} MiB at a million rows, {peaks[1]:.0f} MiB at ten million"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_setting("scikit-learn", "pandas")
    for part in accuracy, streaming:
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
            print()
