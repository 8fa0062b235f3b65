"""Random graphs of awkward operators, whose results must be ONNX Runtime's to the last bit."""

import numpy as np
import pytest
from onnx import helper
from onnx_graphs import Builder, as_rows, in_runtime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidGraph, NotImplemented

from xornet import DataError, Model, ModelError
from xornet.onnx.importer import convert

TYPES = ["f4", "f4", "f4", "f8", "f8", "i4", "i8", "u1", "i1"]
SIZES = [(), (5,), (1,), (3, 4), (2, 1), (2, 3, 4), (3, 1, 2), (2, 2, 1, 3)]


class RandomGraph:
    """Holds ONNX Runtime's value of each tensor, by which the next operator is fitted to them."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        size, dtype = self.pick(SIZES), np.dtype(self.pick(TYPES))
        self.g = Builder(*size, dtype=dtype, batch=self.pick(["n", "n", 6]))
        self.offset = self.pick(
            [0, 0, {"f4": 4096, "f8": 1.7e9, "i8": 1.7e9}.get(dtype.str[1:], 0)]
        )
        self.x = self.numbers((6, *size), dtype) + dtype.type(self.offset)
        self.values, self.last = {"x": self.x}, "x"
        while len(self.values) < 8:
            self.grow()

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def numbers(self, shape, dtype):
        whole = self.random.integers(-6, 7, shape)
        if dtype.kind == "b":
            return np.asarray(whole > 0)
        return np.asarray(whole / 2 if dtype.kind == "f" else whole * self.pick([1, 20])).astype(
            dtype
        )

    def constant(self, like, dtype=None):
        """It broadcasts with `like`, and may be far off, awkward to divide by, or infinite."""
        shape = [self.pick([1, length if length > 1 else 3]) for length in like.shape[1:]]
        values = self.numbers(shape[self.random.integers(len(shape) + 1) :], dtype or like.dtype)
        kind = self.pick(["plain", "plain", "offset", "odd", "mask"])
        if kind == "offset" and values.dtype == self.x.dtype:
            return np.asarray(values + values.dtype.type(self.offset))
        if kind == "odd" and values.dtype.kind == "f":
            return np.asarray(values * values.dtype.type(self.pick([41, 0.1, 1e-4, 1e9])))
        if kind == "mask" and values.dtype.kind == "f":
            return np.where(values > 0, values.dtype.type(self.pick([-np.inf, -1e9])), values)
        return values

    def partner(self, like, dtype=None):
        names = [
            name
            for name, value in self.values.items()
            if (value.dtype, value.ndim) == (dtype or like.dtype, like.ndim)
            and all(
                1 in pair or pair[0] == pair[1]
                for pair in zip(value.shape, like.shape, strict=True)
            )
        ]
        return (
            self.pick(names) if names and self.random.random() < 0.5 else self.constant(like, dtype)
        )

    def grow(self):
        before = len(self.g.nodes)
        value = self.values[self.last]
        steps = [self.arithmetic, self.arithmetic, self.choice, self.cast, self.move, self.reduce]
        name = self.pick(steps)(self.last, value)
        try:
            result = name and in_runtime(self.g.model(name), self.x)[0]
        except (Fail, InvalidGraph, NotImplemented):
            name = None
        if name and 0 < result.size < 3000 and not np.isnan(result).any():
            self.values[name], self.last = result, name
        else:
            del self.g.nodes[before:]

    def arithmetic(self, x, value):
        kind = self.pick(["Add", "Sub", "Mul", "Div", "Max", "Min", "unary", "unary"])
        if value.dtype == bool:
            return getattr(self.g, self.pick(["And", "Or", "Xor"]))(x, self.partner(value))
        if kind == "unary":
            unary = self.pick(["Neg", "Abs", "Relu", "Round", "Floor", "Ceil", "Sign"])
            return getattr(self.g, unary)(x)
        if kind == "Div":
            divisor = self.constant(value)
            is_usable = np.isfinite(divisor) & (divisor != 0) & (divisor != -1)
            return self.g.Div(x, np.where(is_usable, divisor, divisor.dtype.type(7)))
        return getattr(self.g, kind)(*[x, self.partner(value)][:: self.pick([1, -1])])

    def choice(self, x, value):
        kind = self.pick(["Less", "LessOrEqual", "Equal", "Greater", "GreaterOrEqual"])
        test = x if value.dtype == bool else getattr(self.g, kind)(x, self.partner(value))
        dtype = np.dtype("f4") if value.dtype == bool else value.dtype
        branches = [self.partner(value, dtype) for _ in range(2)]
        return self.pick(
            [
                test,
                self.g.Where(test, *branches),
                self.g.Where(self.constant(value, np.dtype(bool)), x, branches[0]),
            ]
        )

    def cast(self, x, value):
        to = np.dtype(self.pick([*TYPES, "f2", "?"]))
        if to.kind in "iu" and value.dtype.kind == "f" and np.abs(value).max() > 2e9:
            return None
        result = self.g.Cast(x, to=helper.np_dtype_to_tensor_dtype(to))
        # ONNX Runtime computes float16 operators in float32, and leaves out the casts between them.
        return self.g.Cast(result, to=1) if to == "f2" else result

    def move(self, x, value):
        g, rank = self.g, value.ndim
        if rank == 1:
            return g.Unsqueeze(x, [1])
        axis = int(self.random.integers(1, rank))
        length, pads = (
            value.shape[axis],
            self.random.integers(0, 2, (2, rank)) * (np.arange(rank) > 0),
        )
        moves = [
            lambda: g.Transpose(x, perm=[0, *(1 + self.random.permutation(rank - 1)).tolist()]),
            lambda: g.Expand(x, [1, *(3 if n == 1 else 1 for n in value.shape[1:])]),
            lambda: g.Unsqueeze(x, [axis]),
            lambda: g.Reshape(x, g.Concat(g.Shape(x, end=1), [-1, length], axis=0)),
            lambda: g.Flatten(x),
            lambda: g.Gather(
                x, self.random.integers(-length, length, self.pick([(), (3,), (2, 2)])), axis=axis
            ),
            lambda: g.Slice(
                x,
                *([int(n)] for n in self.random.integers(-5, 6, 2)),
                [axis],
                [self.pick([1, 2, -1])],
            ),
            lambda: g.Pad(x, pads.ravel().tolist(), self.constant(value).flat[0]),
            lambda: g.Pad(x, pads.ravel().tolist(), mode="edge"),
            lambda: g.Concat(x, g.Expand(self.constant(value).flat[0], g.Shape(x)), x, axis=axis),
        ]
        return self.pick(moves)()

    def reduce(self, x, value):
        if value.ndim == 1 or value.dtype == bool:
            return None
        axes = (1 + self.random.permutation(value.ndim - 1)[: self.pick([1, 2])]).tolist()
        options = {"keepdims": self.pick([0, 1])}
        # A sum is the same in any order only if it is exact.
        if np.abs(value.astype(float)).max() > 4096 or (value.astype(float) * 16 % 1).any():
            return getattr(self.g, self.pick(["ReduceMax", "ReduceMin"]))(x, axes, **options)
        kind = self.pick(["ReduceMax", "ReduceSum", "ReduceMean", "MatMul", "MatMul"])
        if kind != "MatMul":
            return getattr(self.g, kind)(x, axes, **options)
        weights = self.numbers((value.shape[-1], 3), value.dtype)
        return self.g.MatMul(
            x, self.pick([weights, np.where(weights > 0, 1, -1).astype(value.dtype)])
        )


def is_imported_right(seed, with_engine):
    """Returns False for a graph that is refused, as one with integers that cannot be bounded is."""
    graph = RandomGraph(seed)
    try:
        model = Model(*convert(graph.g.model(graph.last)))
    except ModelError as error:
        assert any(cause in str(error) for cause in ("too large", "not depend", "NaN")), seed
        return False
    if np.abs(graph.x).max() > (model.interface.input_range or [np.inf])[-1]:
        with pytest.raises(DataError, match="whole numbers"):
            model.run(graph.x)
        return False
    found = model.run(graph.x) if with_engine else model.graph.forward(graph.x)
    expected = as_rows(graph.values[graph.last])
    np.testing.assert_array_equal(found.astype(float), expected, f"seed {seed}", strict=True)
    return True


def test_random_graphs_give_the_files_own_result():
    assert sum(is_imported_right(seed, False) for seed in range(600)) > 500


@pytest.mark.parametrize("first", range(1000, 1024, 6))
def test_random_graphs_give_it_in_the_engine_too(first):
    assert any([is_imported_right(seed, True) for seed in range(first, first + 6)])  # noqa: C419
