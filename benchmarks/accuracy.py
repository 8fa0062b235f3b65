"""The command's default recipes on real images: test accuracy, time, memory, file size and speed.

Arguments, if any, pick the cases whose line contains them all. Needs a POSIX system.
"""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from timing import SHARED, peak_mib, print_header, print_row, print_setting, race

import xornet

DATA = {"MNIST": SHARED / "images" / "mnist", "Fashion": Path("/usr/share/datasets/fashion-mnist")}
# Data, options, target accuracy in percent.
CASES = [
    ("MNIST", "--hidden 1024,1024,1024 --precision xnor", 98.4),
    ("MNIST", "--hidden 1024,1024,1024 --precision binary-weight", None),
    ("MNIST", "--hidden 1024,1024,1024 --precision float", None),
    ("Fashion", "--hidden 512,512 --precision xnor", 89),
    ("Fashion", "--hidden 512,512 --precision binary-weight", None),
    ("Fashion", "--hidden 512,512 --precision ternary", None),
    ("Fashion", "--hidden 512,512 --precision w2a2", None),
    ("Fashion", "--hidden 512,512 --precision w4a4", None),
    ("Fashion", "--hidden 512,512 --precision int8", None),
    ("Fashion", "--hidden 512,512 --precision float", None),
    ("Fashion", "--arch convnet --precision xnor", 92),
    ("MNIST", "--arch convnet --precision xnor", 99.2),
]


def measure(data, options, model):
    start = time.perf_counter()
    peak = peak_mib("train", data, *options.split(), "-o", model)
    seconds = time.perf_counter() - start
    scores = subprocess.check_output(
        [sys.executable, "-m", "xornet", "eval", model, data, "--json"]
    )
    accuracy = f"{json.loads(scores)['accuracy']:.2%}"
    return accuracy, seconds, peak, f"{model.stat().st_size:,}", *microseconds(model)


def microseconds(path):
    """For a row on one thread, at batch 1 and 256."""
    model = xornet.load(path, threads=1)
    x = np.random.default_rng(0).integers(0, 256, (256, *model.graph.input_size), np.uint8)
    times = race({rows: partial(model.run, x[:rows]) for rows in (1, 256)})
    return [1e6 * seconds / rows for rows, seconds in times.items()]


def main():
    print_setting()
    speeds = "µs a row, batch 1", "batch 256"
    print_header(
        "Data", "Options", "Target", "Test accuracy", "Seconds", "Peak MiB", "File bytes", *speeds
    )
    for name, options, target in CASES:
        if all(word in f"{name} {options}" for word in sys.argv[1:]):
            with tempfile.TemporaryDirectory() as folder:
                figures = measure(DATA[name], options, Path(folder, "model"))
            print_row(name, f"`{options}`", f"{target}%" if target else "", *figures)


if __name__ == "__main__":
    main()
