"""The inner loops for Arm, compiled on any CPU and never run. `llvm-mca-19` simulates their cycles.

An argument names the CPU to compile for, as LLVM does.
"""

import re
import shutil
import subprocess
import sys

from timing import print_header, print_row, print_target

from xornet.kernels.jit import target

CPU = sys.argv[1] if len(sys.argv) > 1 else "generic"
target.TARGET = target.Target("aarch64-unknown-linux-gnu", CPU, "+dotprod")

import numpy as np

import xornet
from xornet.engine.engine import Engine
from xornet.graph.graph import Graph
from xornet.graph.layers import Activation, Bits, Dense, Signs, Softmax
from xornet.graph.quantisers import Quantise
from xornet.graph.spatial import AveragePool, Conv, MaxPool, Window
from xornet.kernels.inference.microkernels import Microkernel
from xornet.kernels.jit import calls, compiler
from xornet.kernels.tiles import Tiling
from xornet.training.architecture import Architecture
from xornet.training.examples import Examples
from xornet.training.settings import Settings
from xornet.training.state import State
from xornet.training.trainer import Trainer

CORES = {
    "Cortex-A55": "cortex-a55",
    "Cortex-A72": "cortex-a72",
    "Neoverse N1": "neoverse-n1",
    "Neoverse V2": "neoverse-v2",
}
MCA = shutil.which("llvm-mca-19")
RANDOM = np.random.default_rng(0)
KERNELS = {}


def keep_assembly(function, forms):
    if (function, forms) not in KERNELS:
        machine = target.TARGET.machine()
        machine.set_asm_verbosity(True)
        module = compiler.compile_kernel(function, forms, "entry")
        KERNELS[function, forms] = machine.emit_assembly(module)
    return 0


def set_up_networks():
    for inputs, outputs in (256, 256), (36, 8), (27, 20):
        whole = RANDOM.integers(-100, 100, (inputs, outputs))
        to_bytes = Quantise.plain(inputs, 0, 255)
        for layers in (
            [Activation("sign"), Dense(Signs.of(whole))],
            [Dense(Signs.of(whole))],
            [Dense(whole.astype(np.float32))],
            [to_bytes, Dense(Bits.of(whole))],
            [to_bytes, Dense(Bits.of(16 * whole))],
        ):
            Engine(xornet.Model(Graph.chain(inputs, layers)).graph)._new_runner(np.dtype("f4"), 1)
    window = Window((3, 3), pads=(1, 1, 1, 1))
    depthwise = Conv(RANDOM.random((64, 1, 3, 3), np.float32), window=window, groups=64)
    pools = [
        depthwise,
        MaxPool(window),
        AveragePool(window),
        Activation("sign"),
        MaxPool(window),
        Softmax(),
    ]
    Engine(xornet.Model(Graph.chain((64, 8, 8), pools)).graph)._new_runner(np.dtype("f4"), 1)
    examples = Examples(
        RANDOM.random((128, 64), np.float32), np.zeros(128, np.int32), 10, np.arange(128)
    )
    for kinds in (
        ("relu", "softmax", "float"),
        ("tanh", "sigmoid", "float"),
        ("relu", "softmax", "xnor"),
        ("relu", "softmax", "w4a4"),
    ):
        architecture = Architecture((64, 128, 24, 10), *kinds, "float32")
        state = State.of(architecture, "adam", architecture.initial(RANDOM))
        Trainer(state, examples, Settings(batch_size=128, loss="cross-entropy", dropout=0.1), 0)


def inner_loops(assembly):
    """The lines of each loop that has no other inside it, by LLVM's own remarks."""
    blocks = re.split(r"^(?=\.LBB\w+:|// %bb)", assembly, flags=re.MULTILINE)
    for block in blocks:
        if "This Inner Loop Header" in block:
            header = block.partition(":")[0].removeprefix(".L")
            body = [block, *(each for each in blocks if f"in Loop: Header={header} " in each)]
            yield re.findall(r"^\t([a-z].*)", "".join(body), re.MULTILINE)


def is_vector(line):
    return bool(re.search(r"\b[vq]\d+\b", line.partition("//")[0]))


def cycles(loop, core):
    options = "-mtriple=aarch64", f"-mcpu={core}", "-mattr=+dotprod", "-iterations=100"
    source = "\n".join(line for line in loop if not line.startswith(("b.", "cbnz")))
    report = subprocess.check_output([MCA, *options], input=source, encoding="utf-8")
    return int(re.search(r"Total Cycles: +(\d+)", report)[1]) / 100


def products_a_step(function, forms):
    """A name for the kernel's tallest tile, and its products in one pass of the inner loop."""
    first = forms[0][-1]
    if function.__name__ == "product" and isinstance(first, Microkernel):
        tall, terms = first.tiles.tall, first.channels_per_step
        return f"`{type(first).__name__}`", tall, terms
    if function.__name__ == "multiply" and isinstance(first, Tiling):
        return "Training", first.tall, 1
    return None, None, 0


def main():
    calls.entry_point = keep_assembly
    set_up_networks()
    cores = CORES if MCA else {}
    print_header("Inner loop", "Tile", "Vector instructions for 256 products", *cores)
    rows, spills, loop_count = {}, 0, 0
    for (function, forms), assembly in KERNELS.items():
        loops = list(inner_loops(assembly))
        loop_count += len(loops)
        spills += sum(bool(re.search("Spill|Reload", line)) for loop in loops for line in loop)
        name, tall, terms = products_a_step(function, forms) if forms else (None, None, 0)
        if name and name not in rows:
            loop = max(loops, key=lambda loop: sum(map(is_vector, loop)))
            scale = 256 / (tall.rows * tall.columns * terms)
            times = [scale * cycles(loop, core) for core in cores.values()]
            rows[name] = scale * sum(map(is_vector, loop))
            print_row(name, f"{tall.rows}×{tall.columns}", rows[name], *times)
    print()
    print_target("XNOR, vector instructions", rows["`ByteMajority`"], 5.5, "", at_most=True)
    print_target(f"Spills and reloads in {loop_count} inner loops", spills, 0, "", at_most=True)


if __name__ == "__main__":
    main()
