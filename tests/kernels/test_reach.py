"""What each kernel states about its arrays is true, and a call that does not fit is refused."""

import copy
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from integer_graphs import network

from xornet import DataError, Model, kernels
from xornet.engine.engine import Engine
from xornet.graph.graph import Graph, Node, Scaling
from xornet.graph.layers import Activation, Dense, PRelu, Signs, Softmax
from xornet.graph.spatial import AveragePool, Conv, MaxPool, Window
from xornet.graph.structure import Add, Embed, Take, Transpose
from xornet.kernels.inference.epilogue import Store, pointwise
from xornet.kernels.jit import calls, memory
from xornet.kernels.jit.reach import ReachError, reads
from xornet.kernels.jit.target import TARGET
from xornet.kernels.jit.variables import Slot, Variable
from xornet.training.architecture import Architecture
from xornet.training.examples import Examples
from xornet.training.settings import ScikitLearn, Settings
from xornet.training.state import State
from xornet.training.thresholds import find_thresholds
from xornet.training.trainer import Trainer

LOOPS = {"_run_batches", "_run_pieces", "_run_arrays", "_lead", "_serve"}
VECTOR = memory.tile_shape(np.dtype(np.float32))
SIGN, SAME = Activation("sign"), Window((3, 3), pads=(1, 1, 1, 1))


def train_in_whole_batches(random):
    x = random.normal(size=(520, 37)).astype(np.float32)
    classes, values = np.arange(520, dtype=np.int32) % 5, random.random((520, 5))
    penalised = {"scikit_learn": ScikitLearn(0.1, 0.9, 0.999, 1e-8), "batch_size": 520}
    for precision, output, inputs, y, options in (
        ("xnor", "softmax", x, classes, {"batch_size": 13, "dropout": 0.1}),
        ("w3a3", "softmax", x, classes, {"batch_size": 13}),
        ("float", "softmax", x, classes, {"batch_size": 13, "bfloat16_from": 0}),
        ("float", "identity", x, values, penalised),
        ("float", "softmax", scipy.sparse.csr_matrix(x), classes, {"batch_size": 13}),
    ):
        architecture = Architecture((37, 70, 19, 5), "relu", output, precision, "float32")
        state = State.of(architecture, "adam", architecture.initial(random))
        examples = Examples(inputs, y, 5, np.arange(520))
        trainer = Trainer(state, examples, Settings(loss="squared", threads=1, **options), 0)
        trainer.train(np.full(1, 0.01))
        yield trainer, trainer.assess(examples, examples.rows)


def run_whole_pieces(random, walled):
    def conv(inputs, outputs, groups=1):
        weights = random.normal(size=(outputs, inputs // groups, 3, 3))
        return Conv(Signs.of(weights), window=SAME, groups=groups)

    def dense(inputs, outputs):
        return Dense(Signs.of(random.normal(size=(inputs, outputs))))

    slopes = PRelu(np.full(21, 0.5, np.float32))
    shortcut = Node(conv(21, 21, 21), (0,)), Node(slopes, (1,)), Node(Add(), (0, 2))
    for graph in (
        Graph.chain((3, 5, 7), [conv(3, 7), SIGN, conv(7, 70), SIGN, MaxPool(SAME), conv(70, 5)]),
        Graph.chain((33, 5, 7), [SIGN, conv(33, 6), AveragePool(SAME), Transpose((0, 2, 1))]),
        Graph.chain((6, 4, 4), [conv(6, 10, 2)]),
        *(network(seed)[0] for seed in range(2)),
        Graph((21, 3, 5), shortcut),
        Graph.chain((19, 4, 4), [SIGN, MaxPool(SAME)]),
        Graph.chain(9, [Take(np.arange(37, dtype=np.int32) // 5), Embed(np.ones(3, np.float32))]),
        Graph.chain(37, [dense(37, 300), Softmax()], scaling=Scaling(np.ones(1), np.ones(1))),
    ):
        engine = Engine(Model(graph).graph)
        x = walled(random.normal(size=(engine._capacity, *graph.input_size)).astype(np.float32))
        yield x, engine.run(x, 1)


def search_for_thresholds(random):
    return find_thresholds(random.normal(size=(40, 3)), random.normal(size=(40, 2)), random)


def cut_to(array, extent, walled):
    """The array with this shape and its old strides, in a buffer that ends where it does."""
    last = sum((count - 1) * stride for count, stride in zip(extent, array.strides, strict=True))
    size = max(last // array.itemsize + 1, 0)
    flat = np.lib.stride_tricks.as_strided(array, (size,), (array.itemsize,))
    return np.ndarray(extent, array.dtype, walled(flat), 0, array.strides)


def replaced(value, arrays):
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [replaced(item, arrays) for item in value])
    return arrays.get(id(value), value)


def test_every_kernel_runs_within_its_stated_reach_and_is_refused_any_less(monkeypatch, walled):
    made, set_up = [], calls.Call.__init__

    def record(call, *definition):
        set_up(call, *definition)
        made.append(definition)

    with monkeypatch.context() as patch:
        patch.setattr(calls.Call, "__init__", record)
        random = np.random.default_rng(0)
        # The calls' variables point into these arrays, so those must outlive the test.
        _in_use = [*train_in_whole_batches(random), *run_whole_pieces(random, walled)]
        search_for_thresholds(random)
    sources = "".join(path.read_text("utf-8") for path in Path(kernels.__path__[0]).rglob("*.py"))
    defined = set(re.findall(r"^@kernel.*?^def (\w+)", sources, re.DOTALL | re.MULTILINE))
    if not TARGET.has("avx2"):
        defined.remove("_take_nearby")
    assert {function.__name__ for function, _, _ in made} | LOOPS == defined

    for function, reach, arguments in made:
        if function.__name__ in LOOPS:
            continue
        stated = [
            (array, extent)
            for array, _, extent in reach(*arguments)
            if isinstance(array, np.ndarray) and all(extent)
        ]
        exact = {id(array): cut_to(array, extent, walled) for array, extent in stated}
        calls.Call(function, reach, replaced(arguments, exact))()
        for array, extent in stated:
            for axis in np.flatnonzero(array.strides):
                less = tuple(int(count - (at == axis)) for at, count in enumerate(extent))
                short = exact | {id(array): cut_to(array, less, walled)}
                # A table with a column missing fails as it is read.
                with pytest.raises((ValueError, IndexError)):
                    calls.Call(function, reach, replaced(arguments, short))


def move_rows(source, target, rows):
    return pointwise(VECTOR, source, (Store(target),), rows, 32)


def test_a_refusal_names_the_kernel_the_array_and_the_cause():
    source, target = (memory.allocate((6, 32), np.float32) for _ in range(2))
    frozen = target.view()
    frozen.flags.writeable = False
    move_rows(source, target, 6)
    for bad_source, bad_target, cause in (
        (
            source,
            target[:5],
            r"pointwise writes \(6, 32\) of epilogue.0.target, which has shape \(5, 32\)",
        ),
        (source[:, 1:], target, "of source, which .* too little room"),
        (source, frozen, "target, which is read-only"),
        (source, Slot("Y", np.float32, 32), "target, which is read-only"),
        (source, Slot("Y", np.float32, 31, is_writable=True), "target, which has rows of 31"),
        (source[:, ::2], target, "the last contiguous"),
        (source[::-1], target, "steps forward"),
        (source.view(np.float16), target, "float16"),
        (source.view(source.dtype.newbyteorder()), target, "cannot take elements"),
    ):
        with pytest.raises(ReachError, match=cause):
            move_rows(bad_source, bad_target, 6)


def test_a_variable_count_is_checked_at_its_bound():
    source, target = (memory.allocate((6, 32), np.float32) for _ in range(2))
    words = memory.copied([1], np.int64)
    source[:] = 1
    move_rows(source, target, Variable(words, 0, 3, times=2))()
    assert target[:, 0].tolist() == [1, 1, 0, 0, 0, 0]
    with pytest.raises(ReachError):
        move_rows(source, target, Variable(words, 0, 4, times=2))
    with pytest.raises(IndexError):
        Variable(words, 1, 3)


def test_a_kernel_must_state_its_reach_into_every_array():
    def move(part, parts, source, target):
        target[0] = source[0]

    with pytest.raises(TypeError):
        calls.kernel(move)
    with pytest.raises(TypeError, match="the kernel's arguments"):
        calls.kernel(reach=lambda target, source: [])(move)
    forgetful = calls.kernel(reach=lambda source, target: [reads(source, 1)])(move)
    with pytest.raises(ReachError, match="does not state its reach into target"):
        forgetful(memory.allocate([1], np.int64), memory.allocate([1], np.int64))


def test_a_call_cannot_be_copied_away_from_its_arrays():
    buffer = memory.allocate((1, 32), np.float32)
    with pytest.raises(TypeError, match="addresses"):
        copy.deepcopy(move_rows(buffer, buffer, 1))


@pytest.mark.skipif(sys.platform != "linux", reason="guard pages need Linux")
def test_an_array_without_a_guard_page_fails_these_tests():
    with pytest.raises(AssertionError, match="outside `allocate`"):
        move_rows(np.zeros((1, 32), "f4"), memory.allocate((1, 32), np.float32), 1)


@pytest.mark.parametrize("rows", [1, 100_000])
def test_the_engine_refuses_rows_that_it_was_not_set_up_for(rows):
    engine = Engine(Graph.chain(4, [Activation("relu")]))
    x = np.ones((rows, 8), np.float32)
    for bad in x, x[:, :3].copy(), x[:, ::3], x[:, 0].copy(), x.reshape(rows, 4, 2):
        with pytest.raises(DataError, match=r"rows of shape \(4,\)"):
            engine.run(bad, 2)
    np.testing.assert_array_equal(engine.run(x[:, :4].copy(), 2), x[:, :4])
