"""Running each kind of export for real. With CI set, a missing tool is a failure and not a skip."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
SANITIZED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def tool(name):
    if not shutil.which(name) and not os.environ.get("CI"):
        pytest.skip(f"{name} is not installed")
    return name


def run(*command, text="", **options):
    result = subprocess.run(
        list(map(str, command)), input=text, capture_output=True, encoding="utf-8", **options
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def as_csv(rows):
    csv.writer(out := io.StringIO()).writerows(rows)
    return out.getvalue()


C_OUTPUTS = """
#define XORNET_MAIN
#define main unused_main
#include "m.h"
#undef main
int main(void) {
    static m_workspace work; static m_input input[m_INPUTS]; static m_output output[m_OUTPUTS];
    static const char *cells[m_CELLS];
    while (m_read_row(cells) && !ENCODE) {
        m_run(input, output, &work);
        for (int i = 0; i < m_OUTPUTS; i++) printf("%.17g ", output[i]);
    }
    return 0;
}
"""


def in_c(model, rows, folder):
    """Each of these gives the predictions as text, and the outputs."""
    model.export(folder / "m.c")
    model.export(folder / "m.h")
    encode = (
        "m_encode(cells, input)" if model.interface.columns else "m_read_numbers(cells, 0, input)"
    )
    (folder / "outputs.cpp").write_text(C_OUTPUTS.replace("ENCODE", encode))
    run(
        tool("gcc"),
        "-std=c99",
        *STRICT,
        *SANITIZED,
        "-O1",
        "-DXORNET_MAIN",
        "m.c",
        "-o",
        "m",
        "-lm",
        cwd=folder,
    )
    run(tool("gcc"), "-std=c99", *STRICT, "-O2", "-c", "m.c", cwd=folder)
    run(tool("g++"), *STRICT, "outputs.cpp", "-o", "outputs", cwd=folder)
    return run(folder / "m", text=as_csv(rows)).splitlines(), run(
        folder / "outputs", text=as_csv(rows)
    ).split()


def in_python(model, rows, folder):
    model.export(folder / "main.py")
    script = "import json, runpy, sys; print([*map(runpy.run_path('main.py')['run'], json.load(sys.stdin))])"
    bare = sys.executable, "-I", "-S", "-W", "error"
    outputs = run(*bare, "-c", script, text=json.dumps(rows), cwd=folder)
    return run(*bare, folder / "main.py", text=as_csv(rows)).splitlines(), json.loads(outputs)


def in_node(model, rows, folder):
    model.export(folder / "m.js")
    (folder / "package.json").write_text('{"type": "module"}')
    (folder / "use.js").write_text(
        f"import {{ predict, run }} from './m.js'; const rows = {json.dumps(rows)};"
        "console.log(JSON.stringify([rows.map((row) => String(predict(row))), rows.map(run)]));"
    )
    return json.loads(run(tool("node"), folder / "use.js"))


def in_onnxruntime(model, rows, folder):
    model.export(folder / "m.onnx")
    onnx.checker.check_model(folder / "m.onnx", full_check=True)
    session = onnxruntime.InferenceSession(folder / "m.onnx")
    columns = [column for column in model.interface.columns if column.kind != "target"]
    feeds = [
        _feed(column, cells)
        for column, cells in zip(columns, zip(*rows, strict=True), strict=False)
        if column.is_input
    ]
    dtype = np.float64 if "double" in session.get_inputs()[0].type else np.float32
    feeds = feeds or [dtype(rows).reshape(-1, *model.graph.input_size)]
    outputs, *labels = session.run(
        None, {each.name: feed for each, feed in zip(session.get_inputs(), feeds, strict=True)}
    )
    assert outputs.shape == (len(rows), *model.graph.sizes[-1])
    answers = (labels[0] if labels else outputs).reshape(len(rows), -1)
    return [",".join(map(str, row)) for row in answers.tolist()], outputs


def _feed(column, cells):
    if column.kind == "date":
        return (
            (np.array([cell or "NaT" for cell in cells], "M8[s]") - np.datetime64(0, "s"))
            / np.timedelta64(1, "D")
        )[:, None]
    is_text = column.kind == "category"
    return np.array(
        [cell or "" for cell in cells] if is_text else cells, object if is_text else float
    )[:, None]


def in_qonnx(model, x, folder, is_cleaned):
    from qonnx.core.modelwrapper import ModelWrapper
    from qonnx.core.onnx_exec import execute_onnx
    from qonnx.util.cleanup import cleanup_model

    model.export(folder / "q.onnx", qonnx=True)
    wrapped = ModelWrapper(str(folder / "q.onnx"))
    if is_cleaned:
        wrapped = cleanup_model(wrapped)
        wrapped.save(folder / "q.onnx")
    (source,), (result,) = wrapped.graph.input, wrapped.graph.output
    dtype = onnx.helper.tensor_dtype_to_np_dtype(source.type.tensor_type.elem_type)
    rows = np.array(x, dtype).reshape(-1, 1, *model.graph.input_size)
    return [execute_onnx(wrapped, {source.name: row})[result.name] for row in rows]
