"""Whole commands: refusals past each limit, and the cost of ten times the input below it.

Each command gets 30 s of CPU time and 2 GiB of data. Needs a POSIX system.
"""

import gzip
import os
import random
import resource
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import print_header, print_row


def capped():
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))


def command(*arguments):
    """The exit status, the errors, the seconds and the peak MiB."""
    start, words = time.perf_counter(), [sys.executable, "-m", "xornet", *arguments]
    with subprocess.Popen(
        words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, preexec_fn=capped
    ) as process:
        errors, (_, status, usage) = process.stderr.read(), os.wait4(process.pid, 0)
    return status, errors, time.perf_counter() - start, usage.ru_maxrss / 1024


def written(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def table(rows, columns):
    """Written a line at a time: a child starts with its parent's peak memory."""
    with open(name := f"{rows}x{columns}.csv", "w") as file:
        print(*(f"x{at}" for at in range(columns)), "y", sep=",", file=file)
        for row in range(rows):
            print(
                *(f"{random.random():.3f}" for _ in range(columns)),
                "ab"[row % 2],
                sep=",",
                file=file,
            )
    return name


def refusals():
    claim = gzip.compress(struct.pack(">HBB3I", 0, 8, 3, 2**31, 2**10, 2**10))
    written("idx/train-images-idx3-ubyte.gz", claim)
    written("idx/train-labels-idx1-ubyte.gz", claim)
    cities = "".join(f"{at + 1} {at} {at * at % 97}\n" for at in range(50_000))
    tsp = f"TYPE: TSP\nDIMENSION: 50000\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION\n{cities}"
    cases = {
        "IDX that declares 2 PB": ("train", "idx"),
        "100,000 columns": ("train", table(3, 100_000), "--target", "y"),
        "A line of 20 million characters": (
            "train",
            written("line.csv", "a,y\n" + "1" * 20_000_000),
            "--target",
            "y",
        ),
        "10 billion weights": ("train", "digits", "--hidden", "100000,100000"),
        "5,000 layers": ("train", "digits", "--hidden", ",".join("2" * 5000)),
        "A PLA of 60 inputs": ("train", written("wide.pla", f".i 60\n.o 1\n{'-' * 60} 1\n")),
        "An expression 5,000 deep": ("train", "(" * 5000 + "A" + ")" * 5000),
        "50,000 cities": ("tsp", written("many.tsp", tsp)),
    }
    print_header("Refused", "Seconds", "Peak MiB")
    for name, arguments in cases.items():
        status, errors, *costs = command(*arguments)
        assert status and "Traceback" not in errors and errors.strip(), (name, status, errors)
        print_row(name, *costs)


def scaling():
    train = "--target", "y", "--epochs", "5", "--hidden", "64"
    cases = {
        "Table rows, from 50,000": lambda times: ("train", table(50_000 * times, 10), *train),
        "Table columns, from 500": lambda times: ("train", table(300, 500 * times), *train),
        "Weights, from 750,000": lambda times: (
            "train",
            "digits",
            "--epochs",
            "1",
            "--hidden",
            str(10_000 * times),
        ),
        "Layers, from 50": lambda times: (
            "train",
            "digits",
            "--epochs",
            "1",
            "--hidden",
            ",".join("8" * 50 * times),
        ),
    }
    print_header("Ten times the", "Seconds", "then", "Peak MiB", "then")
    for name, arguments in cases.items():
        _, small, large = (command(*arguments(times), "-o", "model") for times in (1, 1, 10))
        assert small[0] == large[0] == 0, (name, large[1])
        print_row(name, small[2], large[2], small[3], large[3])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        refusals()
        print()
        scaling()
