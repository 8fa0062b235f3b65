"""Whole processes: help, the first run ever, and a warm run."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

from timing import print_setting, print_target, race


def main():
    print_setting("scikit-learn")
    with tempfile.TemporaryDirectory() as folder:

        def run(*arguments, cache="cache"):
            environment = {**os.environ, "NUMBA_CACHE_DIR": os.path.join(folder, cache)}
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, *arguments],
                cwd=folder,
                env=environment,
                check=True,
                capture_output=True,
            )
            return time.perf_counter() - start

        xor = "-m", "xornet", "train", "xor", "-o", "model"
        digits = "-m", "xornet", "train", "digits", "--precision", "xnor"
        print_target("First `train xor` ever", run(*xor), 20, " s", at_most=True)
        print_target(
            "First `train digits --precision xnor` ever",
            run(*digits, cache="other"),
            20,
            " s",
            at_most=True,
        )
        commands = {
            "help": ("-m", "xornet", "--help"),
            "xor": xor,
            "peer": ("-c", "import sklearn.neural_network"),
        }
        times = race(
            {name: partial(run, *arguments) for name, arguments in commands.items()}, rounds=5
        )
    print_target("`--help`", times["help"], 0.2, " s", at_most=True)
    print_target(
        "`train xor`, against importing scikit-learn's MLP",
        times["xor"],
        round(times["peer"], 2),
        " s",
        True,
    )


if __name__ == "__main__":
    main()
