"""Image files, and `xornet train --arch`."""

import csv
import io
import signal
import socket
import struct
import subprocess
import sys
import time
import zlib

import numpy as np
import pytest
from PIL import Image
from support import posix_only, python, write_idx_folder

import xornet
from xornet import DataError
from xornet.data.images import read_folder, read_images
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


PICTURE = np.array([[255, 0, 10], [128, 77, 240]], np.uint8)
DEEP = PICTURE.astype(np.uint16) * 257
IS_CLEAR = PICTURE == 255


def png(samples, depth=16, transparent=()):
    """Pillow cannot write 16-bit colour, or greys of 4 bits."""

    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    samples = np.atleast_3d(samples).astype(">u2")
    height, width, bands = samples.shape
    bits = np.unpackbits(samples.view(np.uint8)).reshape(height, -1, 16)[..., -depth:]
    lines = b"".join(b"\0" + np.packbits(line).tobytes() for line in bits)
    header = struct.pack(">IIBB3x", width, height, depth, (0, 4, 2, 6)[bands - 1])
    clear = [b"tRNS" + np.array(transparent, ">u2").tobytes()] if transparent else []
    chunks = b"IHDR" + header, *clear, b"IDAT" + zlib.compress(lines), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


def tiff(samples, photometric=None, is_deflated=False):
    """One strip, with the array's own type and byte order."""
    height, width, bands = np.atleast_3d(samples).shape
    order, content = ">" if samples.dtype.byteorder == ">" else "<", samples.tobytes()
    content = zlib.compress(content) if is_deflated else content
    tags = {
        256: width,
        257: height,
        258: 8 * samples.itemsize,
        259: 8 if is_deflated else 1,
        262: (2 if bands > 1 else 1) if photometric is None else photometric,
        273: 8,
        277: bands,
        279: len(content),
        339: "uif".index(samples.dtype.kind) + 1,
    }
    entries = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, v) for tag, v in tags.items())
    head = struct.pack(f"{order}2sHI", b"MM" if order == ">" else b"II", 42, 8 + len(content))
    return head + content + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def saved(image, **options):
    image.save(content := io.BytesIO(), **options)
    return content.getvalue()


HIDDEN = np.where(IS_CLEAR, 1, DEEP)
OPACITY = np.where(IS_CLEAR, 0, 65535)
FORMS = {
    "fractions": tiff((PICTURE / 255).astype("<f4")),
    "floats to 255": tiff(PICTURE.astype(">f4")),
    "deflated floats": tiff(PICTURE.astype("<f4"), is_deflated=True),
    "int32 to 255": tiff(PICTURE.astype("<i4")),
    "int32 to 65535": tiff(DEEP.astype("<i4")),
    "all of uint32": tiff(PICTURE.astype("<u4") * 0x01010101),
    "int16": tiff(PICTURE.astype("<i2")),
    "big-endian": tiff(DEEP.astype(">u2")),
    "0 for white": tiff(65535 - DEEP, photometric=0),
    "colour TIFF": tiff(np.dstack([DEEP] * 3)),
    "deflated colour": tiff(np.dstack([DEEP] * 3), is_deflated=True),
    "transparent grey": png(HIDDEN, transparent=[1]),
    "transparent colour": png(np.dstack([HIDDEN] * 3), transparent=[1, 1, 1]),
    "grey and alpha": png(np.dstack([HIDDEN, OPACITY])),
    "colour and alpha": png(np.dstack([HIDDEN, HIDDEN, HIDDEN, OPACITY])),
    "transparent palette": saved(
        Image.fromarray(np.where(IS_CLEAR, 1, PICTURE)).convert("P"), format="PNG", transparency=1
    ),
    "PGM to 1020": b"P5 3 2 1020\n" + (PICTURE.astype(int) * 4).astype(">u2").tobytes(),
    "PGM to 65535": b"P5 3 2 65535\n" + DEEP.astype(">u2").tobytes(),
    "PPM to 1020": b"P6 3 2 1020\n" + (PICTURE.astype(int) * 4).repeat(3).astype(">u2").tobytes(),
}


@pytest.mark.parametrize("form", FORMS)
def test_one_picture_at_every_depth(tmp_path, form):
    (tmp_path / "f").write_bytes(FORMS[form])
    np.testing.assert_array_equal(read_images([tmp_path / "f"], (2, 3))[0], PICTURE)
    in_colour = read_images([tmp_path / "f"], (2, 3, 3))[0]
    np.testing.assert_array_equal(in_colour, np.dstack([PICTURE] * 3))


def test_a_transparent_grey_of_four_bits(tmp_path):
    (tmp_path / "f").write_bytes(png([[0, 3, 5]], depth=4, transparent=[3]))
    assert read_images([tmp_path / "f"], (1, 3)).tolist() == [[[0, 255, 85]]]


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (np.array([[0, np.nan]], "<f4"), "NaN or infinite"),
        (np.array([[-1000, 3000]], "<i2"), "from -1000 to 3000.*Scale them"),
        (np.array([[-100, 100]], "i1"), "from -100 to 100"),
        (np.array([[0, 4095]], "<i4"), "from 0 to 4095"),
        (np.array([[0, 7.5]], "<f4"), "from 0 to 7.5"),
        (np.array([[0, 1]], "<f8"), "floats of 16 or 64 bits"),
    ],
)
def test_values_that_make_no_plain_picture_are_refused(tmp_path, samples, cause):
    (tmp_path / "f.tif").write_bytes(tiff(samples))
    with pytest.raises(DataError, match=cause):
        read_images([tmp_path / "f.tif"], (1, 2))


def write_files(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def test_dark_test_images_get_the_scale_of_the_training_images(tmp_path):
    bright, dark = np.array([[0, 65535]], "<i4"), np.array([[0, 255]], "<i4")
    write_files(tmp_path, {"train/a/1.tif": tiff(bright), "test/a/1.tif": tiff(dark)})
    dataset = read_folder(tmp_path, None)
    assert (dataset.x.tolist(), dataset.test.x.tolist()) == ([[[0, 255]]], [[[0, 1]]])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (tiff(np.array([[-1000, 3000]], "<i2")), [-1000, 3000]),
        (png([[4000, 4095]]), [4000 / 257, 4095 / 257]),
        (png([[[1, 2, 3], [4, 5, 4095]]]), np.array([1, 2, 3, 4, 5, 4095]) / 257),
        (tiff(np.array([[[1, 2, 300]]], ">u2"), is_deflated=True), np.array([1, 2, 300]) / 257),
    ],
    ids=range(4),
)
def test_measurements_and_dim_images_can_keep_all_their_bits(tmp_path, content, expected):
    write_files(tmp_path, {"a/1.tif": content})
    x = read_folder(tmp_path, None, as_bytes=False).x
    np.testing.assert_allclose(x.ravel(), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("kind", "dark", "light"),
    [("<f4", 0.1, 0.8), ("<f4", 0.5, 900), ("<i4", 100, 60000), ("<i2", -900, 1500), ("<u2", 30, 110)],
)  # fmt: skip
def test_a_lone_image_is_predicted_as_it_was_learned(command, tmp_path, kind, dark, light):
    noise = np.random.default_rng(0).uniform(0.9, 1, (20, 4, 4))
    for name, level in ("dark", dark), ("light", light):
        files = {f"{at}.tif": tiff((level * each).astype(kind)) for at, each in enumerate(noise)}
        write_files(tmp_path / "set" / name, files)
    assert "100.00%" in command("train", "set", "--hidden", 8, "-o", "m").out
    together = command("predict", "m", "set", "--probabilities").out.split()
    alone = command("predict", "m", "set/dark/0.tif", "--probabilities").out.split()
    assert alone[1].startswith("dark,")
    assert alone[1] == together[1]


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
def test_turned_images_keep_their_upright_size(tmp_path, suffix):
    turned = Image.Exif()
    turned[0x0112] = 6
    sideways = Image.fromarray(PICTURE).convert("RGB").rotate(90, expand=True)
    content = saved(sideways, format=suffix, exif=turned, lossless=True)
    write_files(tmp_path, {f"a/1.{suffix}": content, "b/1.png": png(DEEP)})
    np.testing.assert_array_equal(open_for_training(tmp_path).x[..., 0], [PICTURE, PICTURE])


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
