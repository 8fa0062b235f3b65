"""The Python, JavaScript and ONNX exports, one row at a time on one core, against their peers.

Each peer runs the float network of the same shape: NumPy, ONNX Runtime Web, and ONNX Runtime on a
plain file. The second is installed with npm.
"""

import json
import runpy
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from timing import print_header, print_row, print_setting, race, use_cpus

use_cpus(1)

import numpy as np
import peers

import xornet

CASES = [
    ((4, 8, 3), "float"),
    ((16, 100, 26), "float"),
    ((784, 128, 10), "float"),
    ((784, 512, 512, 10), "binary-weight"),
    ((784, 512, 512, 10), "xnor"),
]
RACE = """
import * as ort from "onnxruntime-web";
import { readFileSync } from "fs";
import { run } from "./model.mjs";
ort.env.wasm.numThreads = 1;
const x = Float32Array.from(JSON.parse(process.argv[1]));
const session = await ort.InferenceSession.create(readFileSync("peer.onnx"));
const feeds = { v0: new ort.Tensor(x, [1, x.length]) }, times = [[], []];
const contenders = [() => run(x), () => session.run(feeds)];
// The early rounds let both compilers finish.
for (let round = 0; round < 31; round++)
  for (const [at, call] of contenders.entries()) {
    let calls = 0, start = performance.now();
    for (; performance.now() < start + 100; calls++) await call();
    times[at].push((performance.now() - start) / calls / 1000);
  }
console.log(JSON.stringify([run(x), ...times.map((each) => each.slice(-7).sort((a, b) => a - b)[3])]));
"""


def with_numpy(weights, x):
    for matrix in weights[:-1]:
        x = np.maximum(x @ matrix[1:] + matrix[0], 0)
    powers = np.exp((z := x @ weights[-1][1:] + weights[-1][0]) - z.max())
    return powers / powers.sum()


def python(folder, model, plain, x):
    model.export(folder / "model.py")
    ours = partial(runpy.run_path(folder / "model.py")["run"], x[0].tolist())
    return ours(), *race({0: ours, 1: partial(with_numpy, plain.weights, x[0])}).values()


def javascript(folder, model, plain, x):
    model.export(folder / "model.mjs")
    (folder / "peer.onnx").write_bytes(peers.as_onnx(plain.model.graph))
    command = ["node", "--input-type=module", "-e", RACE, json.dumps(x[0].tolist())]
    return json.loads(subprocess.check_output(command, cwd=folder))


def onnx(folder, model, plain, x):
    model.export(folder / "model.onnx")
    ours = peers.run_onnxruntime((folder / "model.onnx").read_bytes(), x)
    return ours()[0], *race({0: ours, 1: peers.onnxruntime_float(plain.model.graph, x)}).values()


def main(folder):
    print_setting("onnxruntime", "numpy")
    subprocess.run(
        ["npm", "install", "--silent", "--prefix", folder, "onnxruntime-web"], check=True
    )
    print_header("Export", "Layers", "Precision", "µs", "Peer", "Its µs", "Ratio")
    for name, measure, peer in (
        ("Python", python, "NumPy"),
        ("JavaScript", javascript, "ONNX Runtime Web"),
        ("ONNX", onnx, "A plain float file"),
    ):
        for sizes, precision in CASES:
            net, plain = (
                xornet.NeuralNetwork(sizes, "relu", output="softmax", precision=each, seed=0)
                for each in (precision, "float")
            )
            x = np.random.default_rng(0).random((1, sizes[0]), np.float32)
            outputs, ours, theirs = measure(folder, net.model, plain, x)
            np.testing.assert_allclose(outputs, net.predict(x)[0], atol=1e-4)
            layers = "-".join(map(str, sizes))
            print_row(name, layers, precision, 1e6 * ours, peer, 1e6 * theirs, theirs / ours)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
