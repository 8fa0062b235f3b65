"""`Model.run` on convolutional networks, float in and out, on one core, against the fastest peers.

With `--avx2`, xornet and OpenVINO are both held to AVX2. Other arguments pick parts by name.
"""

import sys
import warnings
from functools import partial
from statistics import geometric_mean

from timing import (
    SHARED,
    THREADS,
    hold_to_avx2,
    print_header,
    print_row,
    print_setting,
    print_target,
    race,
    use_cpus,
)

use_cpus(THREADS)
IS_AVX2 = "--avx2" in sys.argv
if IS_AVX2:
    hold_to_avx2()

import numpy as np
import peers

import xornet
from xornet.graph.file import to_bytes
from xornet.graph.graph import Graph
from xornet.graph.layers import Activation, Affine, Dense, Signs
from xornet.graph.spatial import Conv, MaxPool, Window
from xornet.graph.structure import Reshape

RANDOM = np.random.default_rng(0)
SIGN = Activation("sign")
LAYERS = [(64, 56), (128, 28), (256, 14), (512, 7)]


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def conv(inputs, outputs, is_binary=True, kernel=3, stride=1):
    weights = normal(outputs, inputs, kernel, kernel)
    window = Window((kernel, kernel), (stride, stride), pads=(kernel // 2,) * 4)
    return Conv(Signs.of(weights) if is_binary else weights, window=window)


def vgg_small():
    def norm(channels):
        return Affine(np.abs(normal(channels)) + 0.5, normal(channels))

    layers = [conv(3, 128, False), norm(128)]
    for inputs, outputs in (128, 128), (128, 256), (256, 256), (256, 512), (512, 512):
        pool = [MaxPool(Window((2, 2), (2, 2)))] * (inputs == outputs)
        layers += SIGN, conv(inputs, outputs), *pool, norm(outputs)
    return Graph.chain((3, 32, 32), [*layers, Reshape((8192,)), Dense(normal(8192, 10))])


def timed(graph, contenders, rows=1):
    """Microseconds for xornet and each peer, once those that should agree with it do."""
    # Whole numbers other than 0: every peer's sums are then exact, and all take the same signs.
    x = RANDOM.choice(np.float32([-3, -2, -1, 1, 2, 3]), (rows, *graph.input_size))
    runs = {"xornet": partial(xornet.Model(graph, threads=1).run, x)}
    runs |= {name: make(graph, x) for name, make in contenders.items()}
    expected = graph.forward(x)
    for name, run in runs.items():
        if "int8" not in name and "same shape" not in name:
            np.testing.assert_allclose(
                run(), expected, atol=1e-4 * np.abs(expected).max(), err_msg=name
            )
    return [1e6 * seconds for seconds in race(runs, rounds=9, burst=0.05).values()]


def xnor():
    contenders = {"OpenVINO binary": peers.openvino_binary}
    if not IS_AVX2:
        contenders |= {
            "ONNX Runtime, same shape": peers.onnxruntime_float,
            "int8": peers.onnxruntime_int8,
        }
    print_header("XNOR", "xornet µs", *contenders, *(f"× {name}" for name in contenders))
    cases = {
        f"{c}, {side}×{side}": Graph.chain((c, side, side), [SIGN, conv(c, c)])
        for c, side in LAYERS
    }
    ratios = []
    for name, graph in {**cases, "VGG-small": vgg_small()}.items():
        ours, *theirs = timed(graph, contenders)
        ratios.append([time / ours for time in theirs])
        print_row(name, ours, *theirs, *ratios[-1])
    print()
    over_binary, *others = zip(*ratios, strict=True)
    print_target(
        "Over OpenVINO, geometric mean", geometric_mean(over_binary), 2 if IS_AVX2 else 1.9
    )
    print_target("Over OpenVINO, worst", min(over_binary), 1 if IS_AVX2 else 1.5)
    if others:
        print_target("Over ONNX Runtime in float, worst layer", min(others[0][:4]), 18)


def real_inputs():
    print_header(
        "Layer",
        "Float µs",
        "Binary-weight",
        "ONNX Runtime",
        "OpenVINO",
        "Float ×",
        "Binary-weight ×",
    )
    contenders = {"ONNX Runtime": peers.onnxruntime_float, "OpenVINO": peers.openvino_float}
    others = [(3, 128, 32, 3, 1), (3, 64, 224, 7, 2), (256, 64, 28, 1, 1), (48, 96, 30, 5, 2)]
    ratios = []
    for inputs, outputs, side, kernel, stride in [
        *((c, c, side, 3, 1) for c, side in LAYERS),
        *others,
    ]:
        plain, binary = (
            timed(
                Graph.chain(
                    (inputs, side, side), [conv(inputs, outputs, is_binary, kernel, stride)]
                ),
                contenders,
            )
            for is_binary in (False, True)
        )
        ratios.append([min(theirs) / ours for ours, *theirs in (plain, binary)])
        print_row(
            f"{inputs}→{outputs}, {side}×{side}, {kernel}×{kernel}/{stride}",
            plain[0],
            binary[0],
            *plain[1:],
            *ratios[-1],
        )
    print()
    print_target("Float over the fastest peer, worst", min(pair[0] for pair in ratios), 0.83)
    print_target(
        "Binary-weight over the fastest float peer, worst", min(pair[1] for pair in ratios), 1
    )


def channels():
    print_header("Input channels, to 128 at 28×28", "µs")
    for count in 16, 32, 33, 64, 65, 96, 128:
        print_row(
            count,
            *timed(
                Graph.chain(
                    (count, 28, 28), [SIGN, conv(count, 128), SIGN, conv(128, 1, kernel=1)]
                ),
                {},
            ),
        )


def cnv():
    path = SHARED / "models" / "cnv_w1a1_cifar10.onnx"
    x = (RANDOM.integers(-128, 128, (1, 3, 32, 32)) / 128).astype(np.float32)
    runs = {
        "xornet": partial(xornet.load(path, threads=1).run, x),
        "ONNX Runtime": peers.run_onnxruntime(path.read_bytes(), x),
        "OpenVINO": peers.run_openvino(path.read_bytes(), x),
    }
    for run in runs.values():
        np.testing.assert_array_equal(run(), runs["xornet"]())
    ours, *theirs = (1e6 * seconds for seconds in race(runs).values())
    print_header("File", *(f"{name} µs" for name in runs))
    print_row(path.name, ours, *theirs)
    print()
    print_target("Over the faster peer", min(theirs) / ours, 17)


def bireal():
    import torch

    from xornet.torch.networks import NETWORKS

    x = normal(1, 3, 224, 224)
    model = xornet.from_torch(NETWORKS["bireal18"].build(x.shape[1:], 1000, "xnor"), x, threads=1)
    warnings.simplefilter("ignore")
    resnet = torch.onnx.export(peers.resnet18().eval(), (torch.from_numpy(x),), verbose=False)
    content = resnet.model_proto.SerializeToString()
    runs = [
        partial(model.run, x),
        peers.run_onnxruntime(content, x),
        peers.run_openvino(content, x),
    ]
    ours, *theirs = (1e6 * seconds for seconds in race(dict(enumerate(runs))).values())
    print_header("Bi-Real-18 µs", "ResNet-18, ONNX Runtime", "ResNet-18, OpenVINO")
    print_row(ours, *theirs)
    print()
    print_target("Over the faster peer", min(theirs) / ours, 6)


def threads():
    use_cpus(2)
    model = xornet.Model(vgg_small())
    for rows, target in (32, 1.8), (1, 1):
        x = normal(rows, 3, 32, 32)
        times = race({count: partial(model.run, x, threads=count) for count in (1, 2)}, rounds=15)
        print_target(
            f"VGG-small on two threads over one, batch {rows}", times[1] / times[2], target
        )


def size():
    models = (
        xornet.Model(
            Graph.chain(
                (256, 14, 14), [SIGN, conv(256, 256, is_binary), Affine(*normal(2, 256)), SIGN]
            )
        )
        for is_binary in (False, True)
    )
    as_floats, as_bits = (len(to_bytes(model.graph, model.interface)) for model in models)
    print_target("The paper's layer on disk, smaller than float32", as_floats / as_bits, 30)


if __name__ == "__main__":
    print_setting("onnxruntime", "openvino")
    wanted = [word for word in sys.argv[1:] if not word.startswith("-")]
    for part in xnor, real_inputs, channels, cnv, bireal, size, threads:
        if part.__name__ in wanted or (not wanted and (part is xnor or not IS_AVX2)):
            part()
            print()
