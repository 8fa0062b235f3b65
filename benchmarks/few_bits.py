"""Integer networks on one core: QDQ files against ONNX Runtime, and a `w2a2` CNV against it in float.

`--avx2` holds both sides to AVX2, and `--avx-vnni` to AVX2 with its 8-bit dot product.
"""

import dataclasses
import logging
import statistics
import sys
import tempfile
import warnings
from functools import partial
from itertools import pairwise
from pathlib import Path

from timing import (
    hold_onnxruntime_to_avx2,
    hold_to_avx2,
    print_header,
    print_row,
    print_setting,
    print_target,
    race,
    use_cpus,
)

use_cpus(1)
if "--avx2" in sys.argv or "--avx-vnni" in sys.argv:
    hold_to_avx2(has_vnni="--avx-vnni" in sys.argv)
    hold_onnxruntime_to_avx2(has_vnni="--avx-vnni" in sys.argv)

import numpy as np
import peers
import torch
from onnxruntime import quantization
from torch import nn

import xornet
from xornet.graph.graph import Graph
from xornet.graph.layers import Activation, Affine, BatchNorm, Bits, Weighted
from xornet.graph.quantisers import Quantise

BATCHES = 1, 256


def dense(*sizes):
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def conv(inputs, outputs, kernel=3, stride=1, groups=1, padding=None):
    padding = kernel // 2 if padding is None else padding
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups)
    nn.init.kaiming_normal_(layer.weight)
    return [layer, nn.ReLU()]


def cnv():
    """FINN's CNV, with a batch norm after each layer but the last."""
    layers = []
    for inputs, outputs in pairwise([3, 64, 64, 128, 128, 256, 256]):
        layers += nn.Conv2d(inputs, outputs, 3, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
        layers += [nn.MaxPool2d(2)] if inputs == outputs < 256 else []
    layers.append(nn.Flatten())
    for inputs in 256, 512:
        layers += nn.Linear(inputs, 512, bias=False), nn.BatchNorm1d(512), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(512, 10))


def lenet():
    layers = *conv(1, 6, 5), nn.MaxPool2d(2), *conv(6, 16, 5, padding=0), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), *dense(400, 120, 84, 10))


def mobilenet():
    """MobileNet v1 at a quarter of its width, as MLPerf Tiny has it for visual wake words."""
    layers, widths = conv(3, 8, stride=2), [8, 16, 32, 32, 64, 64, *[128] * 6, 256, 256]
    for inputs, outputs in pairwise(widths):
        stride = 2 if outputs > inputs > 8 else 1
        layers += *conv(inputs, inputs, stride=stride, groups=inputs), *conv(inputs, outputs, 1)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 2))


def keyword_spotter():
    """MLPerf Tiny's depthwise-separable network."""
    layers = conv(1, 64, (10, 4), 2, padding=(5, 1))
    for _ in range(4):
        layers += *conv(64, 64, groups=64), *conv(64, 64, 1)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 12))


def resnet8():
    blocks = map(peers.residual_block, (16, 16, 32), (16, 32, 64))
    ending = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    return nn.Sequential(*conv(3, 16), *blocks, *ending)


NETWORKS = {
    "784-512-512-10": (partial(dense, 784, 512, 512, 10), (784,)),
    "300-777-333-50": (partial(dense, 300, 777, 333, 50), (300,)),
    "LeNet-5": (lenet, (1, 28, 28)),
    "CNV": (cnv, (3, 32, 32)),
    "ResNet-8": (resnet8, (3, 32, 32)),
    "MobileNet": (mobilenet, (3, 96, 96)),
    "Keyword spotter": (keyword_spotter, (1, 49, 10)),
    "ResNet-18": (peers.resnet18, (3, 64, 64)),
}


def export(module, x, path):
    with warnings.catch_warnings(action="ignore"):
        axes = {"x": {0: "rows"}}
        example = (torch.from_numpy(x[:2]),)
        torch.onnx.export(
            module.eval(), example, path, input_names=["x"], dynamic_axes=axes, dynamo=False
        )


def qdq_file(module, x, folder):
    """As ONNX Runtime runs fastest on x86: unsigned activations, and signed weights by channel."""

    class Calibration(quantization.CalibrationDataReader):
        batches = iter([{"x": x[:32]}])

        def get_next(self):
            return next(self.batches, None)

    plain, quantised = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
    export(module, x, plain)
    quantization.quant_pre_process(plain, plain, skip_symbolic_shape=True)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        plain, quantised, Calibration(), activation_type=unsigned, per_channel=True
    )
    return quantised


def two_bit_cnv(x, folder):
    """As QONNX's model zoo has it: 8-bit pixels, and −1, 0 or +1 everywhere else. Also in float."""
    module, path = cnv(), Path(folder, "cnv.onnx")
    export(module, x, path)
    layers, random = (
        [Quantise(np.full(3, 255, "f4"), np.full(3, -128, "f4"), -128, 127)],
        np.random.default_rng(0),
    )
    for layer, _ in xornet.load(path).graph.nodes:
        if isinstance(layer, Weighted):
            weights = Bits.of(random.integers(-1, 2, layer.weights.shape))
            layers.append(dataclasses.replace(layer, weights=weights, bias=None))
        elif isinstance(layer, Activation):
            sums = np.moveaxis(Graph.chain(x.shape[1:], layers).forward(x[:8]), 1, 0)
            sums = sums.reshape(len(sums), -1)
            norm = BatchNorm(sums.mean(axis=1), sums.var(axis=1))
            layers += norm, Quantise.plain(len(sums), -1, 1)
        elif not isinstance(layer, Affine):
            layers.append(layer)
    graph = Graph.chain(x.shape[1:], layers)
    model = xornet.Model(graph, threads=1)
    np.testing.assert_array_equal(model.run(x[:4]), graph.forward(x[:4]))
    return model, path.read_bytes()


def compare(name, model, content, x):
    ratios = []
    for rows in BATCHES:
        batch = x[:rows]
        contenders = {
            "ours": partial(model.run, batch),
            "peer": peers.run_onnxruntime(content, batch),
        }
        ours, theirs = race(contenders, rounds=5, burst=0.05).values()
        print_row(name, rows, 1e6 * ours / rows, 1e6 * theirs / rows, theirs / ours)
        ratios.append(theirs / ours)
    return ratios


def main():
    logging.disable(logging.WARNING)
    print_setting("onnxruntime")
    print_header("Network", "Batch", "xornet, µs a row", "ONNX Runtime", "Ratio")
    random, ratios = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        for name, (build, size) in NETWORKS.items():
            torch.manual_seed(0)
            x = random.random((max(BATCHES), *size), np.float32)
            path = qdq_file(build(), x, folder)
            model, content = xornet.load(path, threads=1), path.read_bytes()
            # On AVX2, ONNX Runtime's integer products saturate, so its float ones give the answer.
            expected = peers.run_onnxruntime(content, x[:8], is_optimised=False)()
            assert np.abs(model.run(x[:8]) - expected).max() <= 0.03 * np.ptp(expected)
            ratios += compare(name, model, content, x)
        x = random.random((max(BATCHES), 3, 32, 32), np.float32)
        over_float = compare("CNV, `w2a2` against float", *two_bit_cnv(x, folder), x)
    print()
    print_target("int8, geometric mean", statistics.geometric_mean(ratios), 1)
    print_target("int8, least", min(ratios), 0.85)
    print_target("`w2a2` CNV over float, least", min(over_float), 3)


if __name__ == "__main__":
    main()
