"""The command's default recipes on real images: test accuracy, time, memory and file size.

Arguments, if any, pick the cases whose line contains them all. Needs a POSIX system.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import SHARED, peak_mib, print_header, print_row, print_setting

DATA = {"MNIST": SHARED / "images" / "mnist", "Fashion": Path("/usr/share/datasets/fashion-mnist")}
# Data, options, target accuracy in percent.
CASES = [
    ("MNIST", "--hidden 1024,1024,1024 --precision xnor", 98.4),
    ("MNIST", "--hidden 1024,1024,1024 --precision binary-weight", None),
    ("MNIST", "--hidden 1024,1024,1024 --precision float", None),
    ("Fashion", "--hidden 512,512 --precision xnor", 89),
    ("Fashion", "--hidden 512,512 --precision binary-weight", None),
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
    return f"{json.loads(scores)['accuracy']:.2%}", seconds, peak, f"{model.stat().st_size:,}"


def main():
    print_setting()
    print_header("Data", "Options", "Target", "Test accuracy", "Seconds", "Peak MiB", "File bytes")
    for name, options, target in CASES:
        if all(word in f"{name} {options}" for word in sys.argv[1:]):
            with tempfile.TemporaryDirectory() as folder:
                figures = measure(DATA[name], options, Path(folder, "model"))
            print_row(name, f"`{options}`", f"{target}%" if target else "", *figures)


if __name__ == "__main__":
    main()
