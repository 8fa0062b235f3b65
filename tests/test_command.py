import csv
import io
import json
import os
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from support import blobs, posix_only, write_idx_folder

import xornet
from xornet.data.builtin import GATES
from xornet.graph.graph import Graph
from xornet.graph.interface import Column, Interface
from xornet.graph.layers import Dense, Softmax
from xornet.workflow.dense import DenseJob
from xornet.workflow.logic import LogicJob


@pytest.mark.parametrize("precision", ["float", "xnor"])
@pytest.mark.parametrize("gate", GATES)
def test_a_gate_prints_its_whole_table(command, gate, precision):
    lines = command("train", gate, "--precision", precision).out.splitlines()
    assert tuple(int(line.split()[-1]) for line in lines[1:-2]) == GATES[gate]
    predictions = command("predict", f"{gate}.safetensors", gate).out.split()
    assert predictions == ["prediction", *map(str, GATES[gate])]


@pytest.mark.parametrize("precision", ["float", "binary-weight", "xnor"])
@pytest.mark.parametrize("data", ["spiral", "circles", "moons", "digits"])
def test_built_in_sets_are_learned_and_eval_repeats_the_score(command, data, precision):
    report = command("train", data, "--precision", precision, "-o", "m").out
    accuracy = json.loads(command("eval", "m", data, "--json").out)["accuracy"]
    assert accuracy > 0.95
    assert f"{accuracy:.2%}" in report


def test_an_idx_folder_from_training_to_show(command, tmp_path):
    folder = write_idx_folder(tmp_path / "idx")
    command("train", folder, "--hidden", "40,40", "--precision", "xnor", "--epochs", 30, "-o", "m")
    assert command("eval", "m", folder).out.startswith("accuracy 100.00% on 30 rows\nlog loss ")
    assert "packed: XOR" in command("show", "m").out


def test_regression_reports_rmse_and_r2(command):
    x, _ = blobs()
    np.savez("d.npz", x=x, y=np.column_stack([x.sum(axis=1), x[:, 0] * 50]))
    assert "RMSE" in command("train", "d.npz").out
    scores = json.loads(command("eval", "d.safetensors", "d.npz", "--json").out)
    assert scores["r2"] > 0.99
    assert command("predict", "d.safetensors", "d.npz").out.startswith("prediction,prediction_2\n")


def test_labels_come_back_as_spelled_and_formulas_stay_text(command):
    x, y = blobs(classes=5)
    np.savez("d.npz", x=x, y=np.array(["007", 'a,"b"\nc', "=1+1", "-5", "+A1"])[y])
    np.savez("new.npz", x=x[:5])
    command("train", "d.npz", "-o", "m")
    header, *rows = csv.reader(
        io.StringIO(command("predict", "m", "new.npz", "--probabilities").out)
    )
    assert [row[0] for row in rows] == ["007", 'a,"b"\nc', "'=1+1", "-5", "'+A1"]
    assert float(rows[0][header.index("probability_007")]) > 0.9


def test_only_a_finished_run_with_a_name_replaces_a_file(command, tmp_path):
    taken = tmp_path / "xor.safetensors"
    taken.write_bytes(b"mine")
    assert "xor-2.safetensors" in command("train", "xor").out
    assert (
        "No line separates" in command("train", "xor", "--hidden", 0, "-o", taken, status=1).error
    )
    assert taken.read_bytes() == b"mine"
    command("train", "xor", "-o", taken)
    assert taken.read_bytes() == (tmp_path / "xor-2.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("train xro", 1, "built-in set (xor"),
        ("train xor -o missing/m", 1, "Cannot write"),
        ("train xor -o m.onnx", 1, "export that to .onnx"),
        ("train absent.csv --target y", 1, "no file or folder absent.csv"),
        ("train xor -o .", 1, "is a folder"),
        ("train d.npz -o d.npz", 2, "overwrite the data"),
        ("train xor --hidden 4,x", 2, "list of sizes"),
        ("train xor --hidden 4,0", 1, "hidden layer's size"),
        ("train moons --hidden 99999,99999", 1, "weights"),
        ("train xor --precision half", 2, "binary-weight"),
        ("train xor --task regression", 1, "truth table"),
        ("train xor --group A", 1, "group is for a table"),
        ("train digits --time 1", 1, "time is for a table"),
        ("train d.npz --test text.npz", 1, "test is for a table"),
        ("train d.npz --weight 1", 1, "weight is for a table"),
        ("train d.npz --categories 1,2", 1, "categories is for a table"),
        ("train xor --test d.npz -o d.npz", 2, "overwrite the data"),
        ("train .", 1, "neither IDX files"),
        ("show absent", 1, "Cannot load"),
        ("eval d.npz xor", 1, "not a safetensors"),
        ("predict m d.npz", 1, "takes rows of shape (2,)"),
        ("eval m text.npz", 1, "not the model's labels"),
    ],
)
def test_bad_input_gets_one_line(command, arguments, status, cause):
    np.savez("d.npz", x=np.ones((20, 3)), y=np.arange(20) % 2)
    np.savez("text.npz", x=np.ones((2, 2)), y=["a", "b"])
    xornet.NeuralNetwork([2, 2], output="softmax").model.save("m")
    result = command(*arguments.split(), status=status)
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert cause in result.err


def start(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.Popen([sys.executable, "-m", "xornet", *arguments], text=True, **options)


ENDLESS = "train", "moons", "--epochs", "1000000000", "-o", "m.safetensors"


def listen(ignored=None):
    """A test run in a shell's background, or under nohup, inherits ignored signals."""
    for number in signal.SIGINT, signal.SIGHUP:
        signal.signal(number, signal.SIG_IGN if number == ignored else signal.SIG_DFL)


def assert_knows_the_moons(path):
    assert xornet.load(path).predict([[-0.3, 0.45], [0.3, -0.45]]).tolist() == [0, 1]


@posix_only
@pytest.mark.parametrize(
    ("names", "ignored", "status"),
    [
        ("SIGINT", None, 130),
        ("SIGTERM", None, 143),
        ("SIGHUP", None, 129),
        ("SIGHUP SIGTERM", 1, 143),
    ],
)
def test_a_signal_saves_beside_the_target(tmp_path, names, ignored, status):
    (tmp_path / "m.safetensors").write_bytes(b"mine")
    with start(*ENDLESS, cwd=tmp_path, preexec_fn=partial(listen, ignored)) as process:
        try:
            next(line for line in process.stderr if line.startswith("epoch"))
            for name in names.split():
                process.send_signal(getattr(signal, name))
            assert process.wait(60) == status
        finally:
            process.kill()
    assert (tmp_path / "m.safetensors").read_bytes() == b"mine"
    assert sorted(os.listdir(tmp_path)) == ["m-interrupted.safetensors", "m.safetensors"]
    assert_knows_the_moons(tmp_path / "m-interrupted.safetensors")


@posix_only
def test_a_terminal_that_hangs_up_under_the_progress_bar(tmp_path):
    def attach():
        import fcntl
        import termios

        listen()
        fcntl.ioctl(2, termios.TIOCSCTTY, 0)

    screen, terminal = os.openpty()
    options = {"stdout": terminal, "stderr": terminal, "env": {**os.environ, "TERM": "xterm"}}
    with start(*ENDLESS, cwd=tmp_path, start_new_session=True, preexec_fn=attach, **options) as run:
        try:
            os.close(terminal)
            shown = b""
            while b"epoch" not in shown:
                shown += os.read(screen, 1000)
            os.close(screen)
            assert run.wait(60) == 129
        finally:
            run.kill()
    assert_knows_the_moons(tmp_path / "m-interrupted.safetensors")


def terminate(*_):
    signal.raise_signal(signal.SIGTERM)


@pytest.mark.parametrize(("is_second", "name"), [(False, "m"), (True, "m-interrupted")])
def test_a_signal_waits_for_a_save(command, monkeypatch, tmp_path, is_second, name):
    train = DenseJob.run

    def run(job):
        train(job)
        monkeypatch.setattr(os, "fsync", terminate)
        if is_second:
            try:
                terminate()
            finally:
                terminate()

    monkeypatch.setattr(DenseJob, "run", run)
    assert f"Saved {name} " in command("train", "moons", "-o", "m", status=143).out
    assert os.listdir(tmp_path) == [name]
    assert_knows_the_moons(name)


def test_a_signal_in_an_export_leaves_no_draft(command, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "fsync", terminate)
    command("export", "gate:xor", "-o", "m.c", status=143)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("data", "job", "method", "name"),
    [("moons", DenseJob, "test_score", "m"), ("xor", LogicJob, "failure", "m-interrupted")],
)
def test_a_failure_in_scoring_loses_no_model(command, monkeypatch, data, job, method, name):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr(job, method, fail)
    assert f"Saved {name} " in command("train", data, "-o", "m", status=1).out
    assert "100.00%" in command("eval", name, data).out


def in_shell(line, folder, **options):
    script = f'"$0" -m xornet {line}'
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run(["sh", "-c", script, sys.executable], cwd=folder, text=True, **options)


needs_full_disk = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


@needs_full_disk
@pytest.mark.parametrize(
    ("streams", "status"),
    [(">/dev/full", 1), ("2>/dev/full", 0), (">&-", 1), ("2>&-", 0), ("<&- >&- 2>&-", 1)],
)
def test_the_model_is_saved_whatever_its_streams_do(tmp_path, streams, status):
    result = in_shell(f"train moons -o m {streams}", tmp_path)
    assert result.returncode == status
    assert ("Saved m " in result.stdout) == (status == 0)
    if "2>" not in streams:
        assert result.stderr.splitlines()[-1].startswith("Error: Cannot write to stdout")
    assert_knows_the_moons(tmp_path / "m")


@posix_only
def test_the_model_is_saved_when_nothing_reads_the_pipe(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    assert in_shell("train moons -o m 2>&1", tmp_path, stdout=writer).returncode == 1
    os.close(writer)
    assert_knows_the_moons(tmp_path / "m")


@needs_full_disk
@pytest.mark.parametrize(
    "line",
    [
        "export gate:xor -o f.c",
        "plot gate:xor -o f.svg",
        "tsp xy.csv -o f.svg",
        "predict gate:xor xor",
    ],
)
def test_a_full_stdout_is_an_error_and_loses_no_file(tmp_path, line):
    (tmp_path / "xy.csv").write_text("x,y\n0,0\n1,1\n1,0\n")
    result = in_shell(f"{line} >/dev/full", tmp_path)
    assert result.returncode == 1
    assert result.stderr.endswith("Error: Cannot write to stdout: No space left on device.\n")
    assert "-o" not in line or (tmp_path / line.split()[-1]).stat().st_size > 1000


@posix_only
def test_a_closed_pipe_ends_quietly(tmp_path):
    np.savez(tmp_path / "d.npz", x=np.ones((200_000, 2), np.uint8))
    xornet.NeuralNetwork([2, 1]).model.save(tmp_path / "m")
    with start("predict", "m", "d.npz", cwd=tmp_path) as process:
        assert process.stdout.readline() == "prediction\n"
        process.stdout.close()
        assert all("Compiling" in line for line in process.stderr)


def test_bytes_for_a_model_that_learned_from_fractions_need_their_range(command):
    y = np.arange(90) % 3
    pixels = (np.eye(3, dtype=np.uint8)[y] * 255)[:, :, None].repeat(3, axis=2)
    np.savez("fractions.npz", x=pixels / 255, y=y)
    np.savez("bytes.npz", x=pixels, y=y)
    command("train", "fractions.npz", "--hidden", 8, "-o", "m")
    assert "--pixels" in command("predict", "m", "bytes.npz", status=2).error
    scaled = command("predict", "m", "bytes.npz", "--pixels", "0,1", "--probabilities")
    assert scaled.out == command("predict", "m", "fractions.npz", "--probabilities").out


def save_two_column_model():
    columns = Column("mass, net", "number"), Column("size", "number"), Column("kind", "target")
    graph = Graph.chain(2, [Dense(np.eye(2, dtype=np.float32)), Softmax()])
    interface = Interface("classification", ("a", "b"), columns=columns, has_header=True)
    xornet.Model(graph, interface).save("m.safetensors")


def test_keep_takes_a_name_with_a_comma_in_quotes(command, tmp_path):
    save_two_column_model()
    (tmp_path / "t.csv").write_text('"mass, net",size\n3,1\n')
    printed = command("predict", "m.safetensors", "t.csv", "--keep", 'size,"mass, net"').out
    assert printed == 'size,"mass, net",prediction\n1,3,a\n'


def test_a_table_with_no_rows_gets_the_whole_header(command, tmp_path):
    save_two_column_model()
    (tmp_path / "t.csv").write_text('"mass, net",size\n')
    printed = command("predict", "m.safetensors", "t.csv", "--keep", "size", "--probabilities").out
    assert printed == "size,prediction,probability_a,probability_b\n"
