"""Image files, and `xornet train --arch`."""

import csv
import io
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image
from support import posix_only, python, write_idx_folder

import xornet
from xornet import DataError
from xornet.data.images import read_images
from xornet.data.sources import open_for_training

COLOURS = {"blue": (30, 30, 220), "red": (220, 30, 30)}


def write_classes(folder, count=20):
    random = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (folder / name).mkdir(parents=True)
        (folder / name / ".DS_Store").write_bytes(b"junk")
        for index in range(count):
            pixels = colour + random.integers(-30, 30, (*random.integers(10, 40, 2), 3))
            Image.fromarray(pixels.astype(np.uint8)).save(
                folder / name / f"{index}.{('png', 'JPG')[index % 2]}"
            )
    return folder


def test_one_picture_as_different_programs_save_it(tmp_path):
    pixels = np.repeat(np.arange(0, 240, 40, dtype=np.uint8), 4).reshape(6, 4).copy()
    pixels[0, 0] = 255
    plain, turned = Image.fromarray(pixels), Image.Exif()
    turned[0x0112] = 6
    see_through = plain.convert("RGBA")
    see_through.putpixel((0, 0), (0, 0, 0, 0))
    forms = {
        "rgb.bmp": (plain.convert("RGB"), {}),
        "palette.gif": (plain, {}),
        "deep.png": (Image.fromarray(pixels.astype(np.uint16) * 257), {}),
        "alpha.png": (see_through, {}),
        "cmyk.tiff": (plain.convert("CMYK"), {}),
        "turned.png": (plain.rotate(90, expand=True), {"exif": turned}),
        "misnamed.jpg": (plain, {"format": "PNG"}),
    }
    for name, (image, options) in forms.items():
        image.save(tmp_path / name, **options)
        np.testing.assert_array_equal(read_images([tmp_path / name], (6, 4))[0], pixels, name)


def test_folders_may_be_split_already(tmp_path):
    write_classes(tmp_path / "Train", 4)
    write_classes(tmp_path / "val", 2)
    dataset = open_for_training(tmp_path)
    assert (dataset.x.shape, dataset.test.y.tolist()) == (
        (8, 32, 32, 3),
        ["blue", "blue", "red", "red"],
    )


@pytest.mark.parametrize(
    ("name", "cause"),
    [("red/bad.png", "bad.png"), ("loose.png", "no class"), ("red/a.heic", "HEIC")],
)
def test_a_file_that_does_not_belong_is_named(tmp_path, name, cause):
    (write_classes(tmp_path, 2) / name).write_bytes(b"\x89PNG")
    with pytest.raises(DataError, match=cause):
        open_for_training(tmp_path)


@pytest.mark.parametrize("network", ["--arch=convnet", "--hidden=32"])
def test_from_a_folder_of_images_to_predictions_without_pytorch(command, tmp_path, network):
    folder = write_classes(tmp_path / "photos")
    report = command(
        "train", folder, network, "--precision=xnor", "--image-size=8", "--epochs=25", "-o", "m"
    ).out
    assert "accuracy 100.00% on 8 held-out" in report
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "photos"]
    files = [folder / "red" / "1.JPG", folder / "blue" / "0.png"]
    script = (
        "import sys; sys.modules.update(torch=None, onnx=None); from xornet.cli import main; main()"
    )
    rows = list(csv.reader(io.StringIO(python("-c", script, "predict", "m", *files).stdout)))
    assert rows == [["prediction", "file"], ["red", str(files[0])], ["blue", str(files[1])]]
    assert "100.00% on 40" in command("eval", "m", folder).out
    pixels = read_images(files, (8, 8, 3))
    assert xornet.load("m").predict(pixels.transpose(0, 3, 1, 2)).tolist() == ["red", "blue"]


@pytest.mark.parametrize(
    ("arguments", "extra"), [("train digits --arch convnet", "torch"), ("show m.onnx", "onnx")]
)
def test_a_missing_extra_gives_the_install_command(command, monkeypatch, arguments, extra):
    monkeypatch.setitem(sys.modules, extra, None)
    assert f'pip install ".[{extra}]"' in command(*arguments.split(), status=1).error


TRAIN = ["train", "idx", "--arch", "convnet", "--precision", "xnor", "--threads", "1"]


@posix_only
def test_a_killed_run_resumes_to_the_same_model(command, tmp_path):
    write_idx_folder(tmp_path / "idx")
    arguments = [*TRAIN, "--epochs", "20", "-o"]
    with subprocess.Popen(
        [sys.executable, "-m", "xornet", *arguments, "resumed"], stderr=subprocess.DEVNULL
    ) as process:
        while not any(tmp_path.glob("*.checkpoint")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    assert "Resuming" in command(*arguments, "resumed").err
    command(*arguments, "whole")
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()
    assert not any(tmp_path.glob("*.checkpoint"))


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_two_ranks_train_together_and_one_saves(tmp_path):
    write_idx_folder(tmp_path / "idx")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    env = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    result = python(*launch, "-m", "xornet", *TRAIN, "--epochs", "12", cwd=tmp_path, env=env)
    assert result.returncode == 0, result.stderr
    assert "2 processes" in result.stderr
    assert result.stdout.count("accuracy 100.00%") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["idx", "idx.safetensors"]
