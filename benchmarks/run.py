"""Prints every table, and draws the README's chart. Arguments pick scripts by name.

`accuracy` takes most of an hour, and runs only when named.
"""

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
SCRIPTS = ["training", "estimators", "inference", "convolution", "convolution --avx2", "few_bits",
           "few_bits --avx2", "few_bits --avx-vnni", "paths",
           "paths --avx2", "paths --two-threads", "tables", "c_export", "exports", "commands",
           "understanding", "playground", "limits", "neon"]  # fmt: skip
# The script, the start of its line, and the bar's label.
BARS = [
    (
        "training",
        "Over scikit-learn, geometric mean",
        "Training six networks\nagainst scikit-learn",
    ),
    ("training", "Over JAX, geometric mean", "Training six networks\nagainst compiled JAX"),
    (
        "inference",
        "784-1024-1024-1024-10 xnor, batch 1,",
        "XNOR MNIST, one row\nagainst ONNX Runtime in float",
    ),
    (
        "convolution",
        "Over the faster peer",
        "A binary CIFAR-10 ONNX file\nagainst its fastest runtime",
    ),
    (
        "convolution",
        "Over OpenVINO, geometric mean",
        "XNOR convolution\nagainst OpenVINO's binary one",
    ),
    (
        "convolution",
        "Float over the fastest peer",
        "Float convolution, worst case\nagainst its fastest runtime",
    ),
]


def draw(outputs):
    from matplotlib.figure import Figure

    ratios = [
        float(re.search(rf"- {re.escape(line)}.*?: ([\d.]+)×", outputs[script])[1])
        for script, line, _ in BARS
    ]
    figure = Figure((7.5, 3.6), layout="constrained")
    ax = figure.subplots()
    bars = ax.barh([label for *_, label in BARS], ratios, color="#2b6cb0")
    ax.bar_label(bars, [f"{ratio:.1f}×" for ratio in ratios], padding=4)
    ax.axvline(1, color="grey", linestyle=":")
    ax.set(xlabel="Times as fast, on one core", xlim=(0, 1.12 * max(ratios)))
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(HERE.parent / "docs" / "images" / "speed.png", dpi=110)


def main(scripts):
    outputs = {}
    for script in scripts:
        name, *options = script.split()
        outputs[script] = subprocess.check_output(
            [sys.executable, HERE / f"{name}.py", *options], encoding="utf-8"
        )
        print(f"## {script}\n\n{outputs[script]}", flush=True)
    if all(script in outputs for script, *_ in BARS):
        draw(outputs)


if __name__ == "__main__":
    main(sys.argv[1:] or SCRIPTS)
