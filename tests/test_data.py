import gzip
import struct

import numpy as np
import pytest
from support import SHARED, blobs, idx_bytes, needs_shared, write_idx_folder

import xornet
from xornet import DataError
from xornet.data.sources import open_for_model, open_for_training
from xornet.data.targets import encode_targets

IMAGES = "train-images-idx3-ubyte.gz"


@pytest.fixture
def folder(tmp_path):
    return write_idx_folder(tmp_path / "idx")


@pytest.mark.parametrize(
    "name",
    [IMAGES, "train-images-idx3-ubyte", "train-images.idx3-ubyte", "TRAIN-IMAGES-IDX3-UBYTE",
     "train-images-idx3-ubyte/train-images.idx3-ubyte"],
)  # fmt: skip
def test_idx_files_as_people_unpack_them(folder, name):
    expected, content = open_for_training(folder).x, gzip.decompress((folder / IMAGES).read_bytes())
    (folder / IMAGES).unlink()
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(content)
    (folder / f"._{IMAGES}").write_bytes(b"macOS")
    np.testing.assert_array_equal(open_for_training(folder).x, expected)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "cut short"),
        (b"<html>Not found</html>", "not an IDX file"),
        (idx_bytes(np.zeros((150, 6, 6)))[:-1], "cut short"),
        (idx_bytes(np.zeros((150, 6, 6))) + b"\0", "too long"),
        (gzip.compress(idx_bytes(np.zeros((150, 6, 6))))[:-9], "cut short"),
        (idx_bytes(np.zeros((149, 6, 6))), r"\(149, 6, 6\).*\(150,\)"),
        (idx_bytes(np.zeros((150, 5, 5))), "different shapes"),
        (struct.pack(">HBB3I", 0, 8, 3, 2**31, 2**31, 2**31), "limit"),
    ],
    ids=range(8),
)
def test_a_bad_idx_file_names_its_fault(folder, content, cause):
    (folder / IMAGES).write_bytes(content)
    with pytest.raises(DataError, match=cause):
        open_for_training(folder)


def test_a_damaged_idx_header_is_read_or_refused(folder):
    random, refused = np.random.default_rng(0), 0
    content = np.frombuffer(idx_bytes(np.zeros((150, 6, 6))), np.uint8)
    for _ in range(1000):
        damaged = content.copy()
        damaged[random.integers(16, size=2)] = random.choice([0, 1, 3, 8, 13, 14, 255], 2)
        (folder / IMAGES).write_bytes(damaged)
        try:
            open_for_training(folder)
        except DataError:
            refused += 1
    assert refused > 500


@needs_shared
def test_mnist_is_read_whole():
    mnist = open_for_training(SHARED / "images" / "mnist")
    assert (mnist.x.shape, mnist.test.x.shape) == ((60_000, 28, 28), (10_000, 28, 28))
    assert mnist.y[:5].tolist() == [5, 0, 4, 1, 9]


def test_an_archive_may_bring_its_own_test_rows(tmp_path):
    x, y = blobs()
    np.savez(tmp_path / "d.npz", X_train=x[:150], y_train=y[:150], X_test=x[150:], y_test=y[150:])
    assert len(open_for_training(tmp_path / "d.npz").x) == 150
    assert len(open_for_model([tmp_path / "d.npz"], ()).x) == 50


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": np.ones(3)}, "but has: a"),
        ({"x": np.ones((30, 2))}, "no targets"),
        ({"x": np.ones((30, 2)), "y": np.array([None] * 30)}, "Python objects"),
        ({"x": np.ones((30, 2)), "y": np.ones(30)}, "has 1"),
        ({"x": np.ones((4, 2)), "y": np.arange(4) % 2}, "too few"),
        ({"x": np.full((30, 2), np.nan), "y": np.arange(30) % 2}, "Row 1 of X"),
        ({"x": np.full((30, 2), "a"), "y": np.arange(30) % 2}, "not text"),
    ],
)
def test_a_bad_archive_names_its_fault(tmp_path, arrays, cause):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(DataError, match=cause):
        xornet.train(tmp_path / "d.npz")


def test_a_damaged_archive_is_read_or_refused(tmp_path):
    random, path, refused = np.random.default_rng(0), tmp_path / "d.npz", 0
    np.savez_compressed(path, x=np.ones((12, 2)), y=np.arange(12))
    content = np.frombuffer(path.read_bytes(), np.uint8)
    for _ in range(1000):
        path.write_bytes(
            np.where(random.random(len(content)) < 0.005, random.integers(256), content).astype(
                "u1"
            )
        )
        try:
            open_for_training(path)
        except DataError:
            refused += 1
    assert refused > 300


@pytest.mark.parametrize(
    ("y", "task", "labels"),
    [
        (np.array(["b", "007", "b", "None"]), "classification", ("007", "None", "b")),
        (np.array([3.0, 7.0] * 5), "classification", (3, 7)),
        (np.array([True, False] * 5), "classification", (False, True)),
        (np.arange(3000) % 1000, "classification", tuple(range(1000))),
        (np.eye(3)[[0, 1, 2] * 3], "classification", (0, 1, 2)),
        (np.array([[1, 1], [0, 1]]), "logic", (0, 1)),
        (np.arange(100) * 37, "regression", ()),
        (np.array([0.5, 1.5, 2.5] * 5), "regression", ()),
    ],
)
def test_the_task_comes_from_the_targets(y, task, labels):
    interface, _ = encode_targets(y, None)
    assert (interface.task, interface.labels) == (task, labels)


@pytest.mark.parametrize("precision", ["float", "binary-weight", "xnor"])
def test_large_offsets_in_inputs_and_targets_cost_nothing(tmp_path, precision):
    x = np.random.default_rng(0).normal(size=(500, 2))
    raw_x, raw_y = x * [100, 1e-3] + [1.7e9, 0], 200_000 + 1000 * (x[:, 0] - x[:, 1])
    np.savez(tmp_path / "d.npz", x=raw_x, y=raw_y)
    errors = xornet.train(tmp_path / "d.npz", precision=precision).predict(raw_x) - raw_y
    assert np.sqrt(np.mean(errors**2)) < 0.15 * raw_y.std()


def test_the_digits_are_scikit_learns():
    from sklearn.datasets import load_digits

    digits, test = load_digits(), open_for_training("digits").test
    np.testing.assert_array_equal(test.x, digits.images[4::5])
    np.testing.assert_array_equal(test.y, digits.target[4::5])
