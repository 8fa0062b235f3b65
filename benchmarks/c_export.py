"""The C exports at `-O3 -march=native`, one row at a time on one core, against their peers."""

import ctypes
import os
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

from timing import SHARED, print_header, print_row, print_setting, print_target, race, use_cpus

use_cpus(1)

import emlearn
import numpy as np
import peers
from sklearn.neural_network import MLPClassifier

import xornet

REPEATS = 100
OURS = "static m_workspace work; m_run(x, y, &work);"
LOOP = """void run(const float *x, float *y) {{
    for (int i = 0; i < {}; i++) {{ {} __asm__ volatile("" ::: "memory"); }}
}}"""


def compiled(header, call, x, outputs):
    """A function that makes the call `REPEATS` times in C, and returns the outputs."""
    header.with_suffix(".c").write_text(f'#include "{header.name}"\n' + LOOP.format(REPEATS, call))
    options = "-O3", "-march=native", "-shared", "-fPIC", "-w", f"-I{emlearn.includedir}"
    subprocess.run(
        ["gcc", *options, header.with_suffix(".c"), "-o", header.with_suffix(".so"), "-lm"],
        check=True,
    )
    function, y = ctypes.CDLL(header.with_suffix(".so")).run, np.zeros((1, outputs), np.float32)
    arguments = [array.ctypes.data_as(ctypes.c_void_p) for array in (x, y)]
    return lambda: (function(*arguments), y)[1]


def ours(model, header, x):
    model.export(header, prefix="m")
    return compiled(header, OURS, x, model.graph.sizes[-1][0])


def main(folder):
    print_setting("onnxruntime", "emlearn")
    print_header("Model", "C export µs", "Peer", "Peer µs", "Ratio")
    random = np.random.default_rng(0)
    path = SHARED / "models" / "cnv_w1a1_cifar10.onnx"
    targets = []

    def compare(name, export, peer_name, peer, peer_repeats, target):
        np.testing.assert_allclose(export(), peer(), atol=1e-4)
        own, theirs = race({"export": export, "peer": peer}).values()
        own, theirs = 1e6 * own / REPEATS, 1e6 * theirs / peer_repeats
        print_row(name, own, peer_name, theirs, theirs / own)
        targets.append(partial(print_target, f"{name} over {peer_name}", theirs / own, target))

    x = (random.integers(-128, 128, (1, 3, 32, 32)) / 128).astype(np.float32)
    compare(
        path.name,
        ours(xornet.load(path), folder / "cnv.h", x),
        "ONNX Runtime",
        peers.run_onnxruntime(path.read_bytes(), x),
        1,
        2,
    )
    for inputs, *hidden, outputs in (4, 8, 3), (16, 100, 26), (64, 30, 17, 10), (784, 128, 10):
        name = "-".join(map(str, (inputs, *hidden, outputs)))
        x = random.standard_normal((200, inputs), np.float32)
        kinds = xornet.MLPClassifier, MLPClassifier
        mine, other = (
            kind(hidden, max_iter=1, random_state=0).fit(x, np.arange(200) % outputs)
            for kind in kinds
        )
        emlearn.convert(other, method="loadable").save(file=str(folder / f"em{name}.h"), name="em")
        peer = compiled(
            folder / f"em{name}.h",
            f"eml_net_predict_proba(&em, x, {inputs}, y, {outputs});",
            x,
            outputs,
        )
        compare(
            f"Float {name}", ours(mine.model_, folder / f"{name}.h", x), "emlearn", peer, REPEATS, 1
        )
    print()
    for target in targets:
        target()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        os.chdir(scratch)  # emlearn builds in the current folder.
        main(Path(scratch))
