"""From a PyTorch module to a `Model`, by way of ONNX."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
import torch
from numpy.typing import ArrayLike

from xornet.errors import ModelError
from xornet.graph.graph import Graph
from xornet.graph.layers import Array, Threshold
from xornet.graph.quantisers import Quantise
from xornet.model import Model
from xornet.onnx.importer import convert
from xornet.torch.rounding import InputRounding

_TOLERANCE = 1e-3
_NUDGES = 3


def from_torch(
    module: torch.nn.Module, example_input: torch.Tensor | ArrayLike, *, threads: int | None = None
) -> Model:
    """Pack a module as it computes in eval mode, and check the result against it.

    `example_input` is a batch of typical inputs; the model takes batches of any length. The module
    may use any layers that come out as supported ONNX operators, and is left as it is.
    """
    if isinstance(module, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
        module = module.module
    if isinstance(module, torch.jit.ScriptModule):
        raise ModelError("Cannot convert a TorchScript module: pass the one that it was made from.")
    module = _plain_copy(module)
    example = (
        example_input[0]
        if isinstance(example_input, tuple) and len(example_input) == 1
        else example_input
    )
    x = torch.as_tensor(example).detach().to("cpu", torch.float32).contiguous()
    if any(isinstance(part, InputRounding) and not part.mean_size for part in module.modules()):
        # Layers that have never run take their inputs' steps from the example.
        module(x.clone())
    try:
        model = Model(*convert(_exported(module, x)), threads)
    except ModelError as error:
        raise ModelError(f"Cannot convert the module: {error}.") from error
    _check(model, module, x.numpy())
    return model


def _plain_copy(module: torch.nn.Module) -> torch.nn.Module:
    # Binary layers often keep their last binarised weights, and deepcopy refuses those.
    kept = (value for part in module.modules() for value in vars(part).values())
    detached = {
        id(value): value.detach().cpu()
        for value in kept
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    return copy.deepcopy(module, detached).to("cpu", torch.float32).eval().requires_grad_(False)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's remarks are about its own internals."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    finally:
        logger.setLevel(level)


def _exported(module: torch.nn.Module, x: torch.Tensor) -> onnx.ModelProto:
    try:
        with _quietly():
            # Two rows tell the batch from other axes of length 1. The optimiser would fold batch
            # norm into the weights, and so move sums that sit on a threshold.
            program = torch.onnx.export(
                module, (x[[0, -1]],), dynamo=True, optimize=False, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ModelError(f"PyTorch cannot export it to ONNX: {cause}") from error
    assert program is not None
    return program.model_proto


def _check(model: Model, module: torch.nn.Module, x: Array) -> None:
    """Rounding can tip a value that sits on a threshold, and a binary network makes much of that.

    So a row that differs gets more tries, slightly moved, and then must show such a value.
    """
    random, rows = np.random.default_rng(0), x
    for _ in range(_NUDGES + 1):
        with torch.no_grad():
            expected = module(torch.from_numpy(rows.copy())).numpy().reshape(len(rows), -1)
        errors = np.abs(model.run(rows).reshape(len(rows), -1) - expected).max(axis=1)
        differs = ~(errors <= _TOLERANCE * np.abs(expected).max() + 1e-6)
        if not differs.any():
            return
        nudge = 1 + 1e-3 * random.standard_normal(rows[differs].shape, np.float32)
        rows, scale = rows[differs] * nudge, np.abs(expected).max()
    if errors.max() > 0.25 * scale or not _has_near_ties(model.graph, rows[:1]):
        raise ModelError(
            f"The converted model differs from the module by {errors.max():.3g}, "
            f"in outputs of up to {scale:.3g}. "
            "Its forward may branch on the data, or draw random numbers."
        )


def _has_near_ties(graph: Graph, row: Array) -> bool:
    values = graph.values(row)
    for layer, (source, *_) in graph.nodes:
        if isinstance(layer, Quantise):
            levels = np.moveaxis(values[source], 1, -1) * layer.scale + layer.shift
            distances = np.abs(levels.clip(layer.low, layer.high) % 1 - 0.5)
            if distances.min() <= 2e-6 * (layer.high - layer.low):
                return True
        if isinstance(layer, Threshold) and source and not graph.spans[source]:
            distances = np.abs(np.moveaxis(values[source], 1, -1) - layer.level)
            if distances.min() <= 2e-6 * np.abs(values[source]).mean():
                return True
    return False
