"""The onnx package's own test cases: whatever is imported is right, and each listed operator passes."""

import contextlib
import re

import numpy as np
from node_cases import stated_cases, with_batch_axis
from onnx_graphs import as_rows, in_runtime
from support import ROOT

from xornet import Model, ModelError
from xornet.onnx import composites
from xornet.onnx.importer import convert
from xornet.onnx.operators import HANDLERS

# Tests of their own cover these. The package has no case of them with a real input and rows apart.
WITHOUT_CASES = {
    "BipolarQuant",
    "Quant",
    "IntQuant",
    "Scaler",
    "Imputer",
    "ZipMap",
    "TopK",
    "Trunc",
    "MultiThreshold",
    "Shape",
    "Size",
    "Tile",
}


def listed_operators():
    table = (ROOT / "docs" / "importing.md").read_text(encoding="utf-8").partition("| Kind |")[2]
    return set(re.findall(r"`([A-Z]\w+)`", table.partition("\n\n")[0]))


def has_passed(case):
    """False if it is refused. A case with a batch axis added counts only if ONNX Runtime runs it."""
    try:
        model = Model(*convert(case.model))
    except ModelError:
        return False
    expected = case.expected
    if expected is None:
        case.model.ir_version = min(case.model.ir_version, 10)
        with contextlib.suppress(Exception):
            (expected,) = in_runtime(case.model, case.x)
    x = case.x.astype(float)
    if expected is None or not np.isfinite(x).all():
        return False
    if case.model.graph.node[-1].op_type == "ArgMax":
        assert model.predict(x).tolist() == expected.ravel().tolist()
        return True
    for found in model.graph.forward(x), model.run(x):
        np.testing.assert_allclose(
            found.astype(float), as_rows(expected), 1e-3, 1e-6, err_msg=case.name, strict=True
        )
    return True


def test_no_case_is_wrong_and_every_listed_operator_passes_some():
    cases = [each for case in stated_cases() for each in (case, with_batch_axis(case))]
    passed = [case for case in cases if has_passed(case)]
    assert listed_operators() - WITHOUT_CASES - (
        composites.KINDS - {"QLinearConv", "QLinearMatMul"}
    ) <= {name for case in passed for name in case.operators}
    assert len(passed) > 650


def test_the_manual_lists_every_operator():
    assert listed_operators() == {*HANDLERS, *composites.KINDS, "CastLike", "Shape", "Size"}
