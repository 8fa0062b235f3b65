import csv
import io
import json
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from support import blobs, posix_only, write_idx_folder

import xornet
from xornet.data.builtin import GATES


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
    assert command("eval", "m", folder).out == "accuracy 100.00% on 30 rows\n"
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
    command = [sys.executable, "-m", "xornet", *arguments]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


@posix_only
def test_ctrl_c_saves_beside_the_target_and_exits_130(tmp_path):
    (tmp_path / "m.safetensors").write_bytes(b"mine")
    # A test run in a shell's background inherits an ignored SIGINT.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    arguments = "train", "moons", "--epochs", "1000000000", "-o", "m.safetensors"
    with start(*arguments, cwd=tmp_path, preexec_fn=listen) as process:
        try:
            next(line for line in process.stderr if line.startswith("epoch"))
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
    assert (tmp_path / "m.safetensors").read_bytes() == b"mine"
    model = xornet.load(tmp_path / "m-interrupted.safetensors")
    assert model.predict([[-0.3, 0.45], [0.3, -0.45]]).tolist() == [0, 1]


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
