"""`xornet.train` against default CatBoost on a suite of 24 tables, and `predict` on a large one.

Test rows are every fifth. The error is the share of wrong labels or the RMSE, and the loss is the
log loss or the RMSE. Times of training are CPU seconds on one thread.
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
from catboost import CatBoostClassifier, CatBoostRegressor
from sklearn.metrics import log_loss, root_mean_squared_error

import xornet

SEEDS = 3


def text_columns(frame):
    return list(frame.select_dtypes(exclude=["number", "bool"]))


def with_xornet(x, y, task, seed):
    model = xornet.train(x.assign(y=y), "y", task=task, seed=seed, threads=1, verbose=False)
    return model, model.interface.labels


def with_catboost(x, y, task, seed):
    learner = CatBoostRegressor if task == "regression" else CatBoostClassifier
    model = learner(random_seed=seed, thread_count=1, verbose=False, allow_writing_files=False)
    return model.fit(x, y, cat_features=text_columns(x)), model.classes_


def error_loss_and_time(learn, frame, task, seed):
    x, y = frame.iloc[:, :-1], frame.iloc[:, -1]
    x = x.fillna(dict.fromkeys(text_columns(x), ""))
    is_test = np.arange(len(frame)) % 5 == 4
    start = time.process_time()
    model, labels = learn(x[~is_test], y[~is_test], task, seed)
    seconds = time.process_time() - start
    x, y = x[is_test], y[is_test]
    if task == "regression":
        rmse = root_mean_squared_error(y, model.predict(x))
        return rmse, rmse, seconds
    chances = model.predict_proba(x)
    classes = y.astype(str).map({str(label): at for at, label in enumerate(labels)})
    loss = log_loss(classes, chances, labels=range(len(labels)))
    return np.mean(chances.argmax(axis=1) != classes), loss, seconds


def suite():
    tasks = pd.read_csv(SHARED / "suite" / "catboost.tsv", sep="\t", index_col="table")["task"]
    print_header("Table", "Rows", "Error", "CatBoost's", "Loss", "CatBoost's", "s", "CatBoost's")
    results = []
    for name, task in tasks.items():
        frame = pd.read_csv(SHARED / "suite" / f"{name}.csv.gz")
        # This first run compiles any kernels that the table needs.
        error_loss_and_time(with_xornet, frame, task, SEEDS)
        runs = [
            [
                error_loss_and_time(learn, frame, task, seed)
                for learn in (with_xornet, with_catboost)
            ]
            for seed in range(SEEDS)
        ]
        results.append(np.mean(runs, axis=0))
        error, loss, seconds = results[-1].T
        scores = (f"{score:,.0f}" if score > 999 else f"{score:.3g}" for score in (*error, *loss))
        print_row(name, f"{len(frame):,}", *scores, *seconds)
    print()
    ours, theirs = np.transpose(results, (1, 2, 0))
    errors, losses, times = (ours / theirs).clip(0.5, 2)
    print_target("Error against CatBoost's", geometric_mean(errors), 0.93, at_most=True)
    print_target("Loss against CatBoost's", geometric_mean(losses), 0.92, at_most=True)
    print_target("Time against CatBoost's", geometric_mean(times), 1, at_most=True)
    print(f"- All tables together: {ours[2].sum():.0f} s, and CatBoost {theirs[2].sum():.0f} s")
    error, loss = geometric_mean(errors[1::3]), geometric_mean(losses[1::3])
    print(f"- Every third table, from the second: error {error:.3f}×, loss {loss:.3f}×")


def streaming():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(50, 20, (100_000, 17)).round(3)).add_prefix("x")
    frame = frame.assign(
        **{name: random.choice(["north", "south", "east", "west"], len(frame)) for name in "abc"}
    )
    x = frame[:20_000]
    y = x["x0"] * (x["x1"] > 55) + x["x2"] * x["x3"] / 50 * (x["a"] == "east")
    y += random.normal(0, 3, len(y))
    model = xornet.train(x.assign(y=y), "y", verbose=False)
    peer = CatBoostRegressor(verbose=False, allow_writing_files=False)
    peer.fit(x, y, cat_features=text_columns(x))
    print_header("Rows of a data frame", "xornet ms", "CatBoost ms")
    for rows in frame[:1], frame[:1000], pd.concat([frame] * 10):
        times = race({"xornet": partial(model.predict, rows), "peer": partial(peer.predict, rows)})
        print_row(f"{len(rows):,}", *(1000 * seconds for seconds in times.values()))
    print()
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
    print_setting("catboost", "pandas")
    for part in suite, streaming:
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
            print()
