"""Every command as a whole process on two cores: the first run ever, and a warm one.

The peer is a script that does the same job with pandas and scikit-learn, or with ONNX Runtime.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from timing import SHARED, print_header, print_row, print_setting, print_target, race

WINE, CNV = SHARED / "tables" / "winequality-red.csv", SHARED / "models" / "cnv_w1a1_cifar10.onnx"
CIFAR = SHARED / "images" / "cifar10_test_first1000.npz"
MLP = "from sklearn.neural_network import MLPClassifier as MLP; import joblib\n"
READ_WINE = f"import pandas; X = pandas.read_csv({str(WINE)!r}, sep=';'); y = X.pop('quality')\n"
PEERS = {
    "xor": MLP + "joblib.dump(MLP((4,), 'tanh', solver='lbfgs')"
    ".fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]), 'other')",
    "digits": MLP + "from sklearn.datasets import load_digits as load\n"
    "X, y = load(return_X_y=True); joblib.dump(MLP().fit(X[:1438] / 16, y[:1438]), 'other')",
    "train": MLP + READ_WINE + "from sklearn import pipeline, preprocessing\n"
    "joblib.dump(pipeline.make_pipeline(preprocessing.StandardScaler(), MLP()).fit(X, y), 'peer')",
    "predict": MLP + READ_WINE + "print(*joblib.load('peer').predict(X))",
    "eval": MLP + READ_WINE + "print(joblib.load('peer').score(X, y))",
    "onnx": f"import numpy, onnxruntime; data = numpy.load({str(CIFAR)!r})\n"
    f"session = onnxruntime.InferenceSession({str(CNV)!r}); name = session.get_inputs()[0].name\n"
    "x = (data['x'].transpose(0, 3, 1, 2) / 127.5 - 1).astype('float32')\n"
    "print([session.run(None, {name: row[None]})[0].argmax() for row in x])",
    "import": MLP,
}
# Later commands use the files that earlier ones write.
COMMANDS = [
    (["--help"], None),
    (["train", "xor", "-o", "xor.safetensors"], "xor"),
    (["train", "digits", "-o", "digits.safetensors"], "digits"),
    (["train", "digits", "--precision", "xnor", "-o", "xnor.safetensors"], "digits"),
    (["train", WINE, "--target", "quality", "-o", "wine.safetensors"], "train"),
    (["predict", "wine.safetensors", WINE], "predict"),
    (["eval", "wine.safetensors", WINE], "eval"),
    (["predict", CNV, CIFAR, "--pixels", "-1,1"], "onnx"),
    (["export", CNV, "-o", "cnv.safetensors"], None),
    (["predict", "cnv.safetensors", CIFAR, "--pixels", "-1,1"], "onnx"),
    (["show", "wine.safetensors"], None),
    *(
        (["export", "wine.safetensors", "-o", f"wine.{suffix}"], None)
        for suffix in ("c", "py", "js", "onnx")
    ),
    (["explain", "xor"], None),
    (["plot", "xor.safetensors", "xor", "-o", "xor.png"], None),
    (["tsp", SHARED / "tsp" / "berlin52.tsp"], None),
]
IMPORTS = [("import xornet", None), ("from xornet import MLPClassifier", "import")]


def seconds(folder, cache, *arguments):
    environment, start = {**os.environ, "NUMBA_CACHE_DIR": cache}, time.perf_counter()
    command = [sys.executable, *arguments]
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def measure(folder, name, arguments, peer):
    run = partial(seconds, folder, tempfile.mkdtemp(dir=folder))
    contenders = {"xornet": partial(run, *arguments)}
    if peer:
        contenders["peer"] = partial(run, "-c", PEERS[peer])
    first = contenders["xornet"]()
    warm, *theirs = race(contenders, rounds=3, burst=0).values()
    print_row(f"`{name}`", first, warm, *([theirs[0], theirs[0] / warm] if peer else ["", ""]))
    return first, warm


def main(folder):
    print_setting("scikit-learn", "pandas", "onnxruntime")
    print_header("Whole process", "First ever, s", "Warm, s", "Peer, s", "Ratio")
    times = []
    for words, peer in COMMANDS:
        name = " ".join(word.name if isinstance(word, Path) else word for word in words)
        times.append(measure(folder, name, ["-m", "xornet", *words], peer))
    for code, peer in IMPORTS:
        measure(folder, code, ["-c", code], peer)
    print()
    print_target("`--help`", times[0][1], 0.2, " s", at_most=True)
    print_target("The slowest first run", max(first for first, _ in times), 20, " s", at_most=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
