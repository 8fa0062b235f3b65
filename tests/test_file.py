import json
import os

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from support import ROOT, blobs, posix_only, python

import xornet
from xornet import ModelError, NeuralNetwork, OutputError
from xornet.graph import file
from xornet.graph.graph import Graph
from xornet.graph.layers import Dense, Signs

FIXTURE = ROOT / "tests" / "fixtures" / "version1-dense.safetensors"


def test_a_version_1_file_still_opens_and_gives_its_answers():
    expected = json.loads(FIXTURE.with_suffix(".json").read_text())
    model = xornet.load(FIXTURE)
    assert model.predict(expected["x"]).tolist() == expected["labels"]
    np.testing.assert_allclose(model.run(expected["x"]), expected["outputs"], atol=1e-6)


def stored(name):
    path = FIXTURE.with_stem(f"version1-{name}")
    return xornet.load(path), json.loads(path.with_suffix(".json").read_text())


def test_a_version_1_convolutional_file_gives_its_answers():
    model, expected = stored("convolutional")
    np.testing.assert_allclose(model.run(expected["x"]), expected["outputs"], atol=1e-4)


@pytest.mark.filterwarnings("ignore::xornet.DataWarning")
def test_a_version_1_table_file_still_reads_raw_rows():
    model, expected = stored("table")
    rows = pd.DataFrame(expected["rows"])
    assert model.predict(rows).tolist() == expected["labels"]
    np.testing.assert_allclose(model.predict_proba(rows), expected["chances"], atol=1e-5)


@pytest.mark.parametrize(
    ("precision", "dtype"),
    [("float", "float32"), ("float", "float64"), ("binary-weight", "float32"), ("xnor", "float64")],
)
def test_a_saved_model_is_the_same_model_and_the_same_bytes(tmp_path, precision, dtype):
    x, y = blobs()
    model = (
        NeuralNetwork([4, 33, 17, 3], precision=precision, dtype=dtype, seed=0)
        .fit(x, y, epochs=3)
        .model
    )
    model.save(tmp_path / "a")
    loaded = xornet.load(tmp_path / "a")
    np.testing.assert_array_equal(loaded.run(x), model.run(x))
    assert loaded.interface == model.interface
    loaded.save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize("name", ["version2", "version2-integers"])
def test_a_version_2_file_gives_its_answers(name):
    path = FIXTURE.with_stem(name)
    expected = json.loads(path.with_suffix(".json").read_text())
    np.testing.assert_allclose(xornet.load(path).run(expected["x"]), expected["outputs"], 0, 1e-5)


@pytest.mark.filterwarnings("ignore::xornet.DataWarning")
def test_a_version_2_table_file_still_reads_raw_rows():
    path = FIXTURE.with_stem("version2-table")
    expected = json.loads(path.with_suffix(".json").read_text())
    np.testing.assert_allclose(
        xornet.load(path).predict(expected["rows"]), expected["values"], rtol=1e-4
    )


@pytest.mark.parametrize(
    "name",
    ["version1-dense", "version1-convolutional", "version1-table", "version2", "version2-table"],
)
def test_a_model_is_saved_in_the_oldest_version_that_holds_it(name, tmp_path):
    xornet.load(FIXTURE.with_stem(name)).save(tmp_path / "m")
    assert file._open(tmp_path / "m")[0]["version"] == int(name[7])
    has_new_fields = b"output_offset" in (tmp_path / "m").read_bytes()
    assert has_new_fields == (name == "version2")


def test_a_subclass_of_a_layer_is_refused_and_leaves_loading_alone():
    class Custom(Dense):
        pass

    with pytest.raises(ModelError, match="Custom"):
        Graph.chain(1, [Custom(np.ones((1, 1), np.float32))])
    assert Dense in {type(node.layer) for node in xornet.load(FIXTURE).graph.nodes}


def test_a_binary_layer_takes_one_bit_a_weight(tmp_path):
    model = xornet.Model(Graph.chain(1024, [Dense(Signs.of(np.ones((1024, 1024))))]))
    model.save(tmp_path / "m")
    assert 128 * 1024 < (tmp_path / "m").stat().st_size < 129 * 1024
    assert "131,072" in model.summary()


def test_every_truncation_and_every_altered_byte_is_refused(tmp_path):
    content, path = FIXTURE.read_bytes(), tmp_path / "m"
    altered = [
        content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :]
        for at in range(len(content))
    ]
    for damaged in [
        *(content[:size] for size in range(0, len(content), 7)),
        *altered,
        content + b"\0",
    ]:
        path.write_bytes(damaged)
        with pytest.raises(ModelError, match="Cannot load"):
            xornet.load(path)


def rewritten(path, change):
    """The fixture, changed and given a checksum that is right."""
    content, tensors = file._open(FIXTURE)
    change(content, tensors)
    text = json.dumps({**content, "sha256": file.checksum(content, tensors)})
    safetensors.numpy.save_file(tensors, path, {"xornet": text})
    return path


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda c, t: c.update(version=file.VERSION + 1), "Upgrade xornet"),
        (lambda c, t: c["graph"].update(input_size=[5]), "scaling does not fit"),
        (lambda c, t: c["graph"].update(input_size=[2**40]), "more than"),
        (lambda c, t: c["graph"]["nodes"][0].update(inputs=[3]), "layer 1.*does not exist"),
        (
            lambda c, t: c["graph"]["nodes"][2]["layer"]["weights"].update(shape=[999, 999]),
            "packed weights",
        ),
        (lambda c, t: c["graph"]["nodes"][0]["layer"].update(type="os.system"), "cannot be"),
        (lambda c, t: c["interface"].update(labels=["one"]), "labels do not fit"),
        (lambda c, t: t.update({"graph.nodes.1.layer.level": np.zeros(3, np.float32)}), "entries"),
        (lambda c, t: t["graph.nodes.0.layer.weights"].fill(np.nan), "not finite"),
        (lambda c, t: t.pop("graph.nodes.1.layer.flip"), "is missing"),
        (lambda c, t: t.update(extra=np.zeros(1)), "no layer uses"),
    ],
)
def test_an_inconsistent_or_newer_file_names_its_fault(tmp_path, change, cause):
    with pytest.raises(ModelError, match=cause):
        xornet.load(rewritten(tmp_path / "m", change))


def places(item):
    for key in (
        list(item) if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ()
    ):
        yield item, key
        yield from places(item[key])


def test_any_change_to_the_description_gives_a_working_model_or_an_error(tmp_path):
    random = np.random.default_rng(0)
    oddities = [None, -1, 0, 1, 2, 10**30, 1.5, "", "Softmax", "Weighted", [], [1], [[]], {}, True]

    def change(content, tensors):
        options = list(places(content))
        holder, key = options[random.integers(len(options))]
        holder[key] = oddities[random.integers(len(oddities))]
        if random.random() < 0.2:
            del holder[key]

    refused = 0
    for _ in range(1500):
        try:
            model = xornet.load(rewritten(tmp_path / "m", change))
        except ModelError:
            refused += 1
        else:
            assert len(model.predict(np.zeros((2, *model.graph.input_size)))) == 2
    assert refused > 1000


def test_other_files_are_named_for_what_they_are(tmp_path):
    safetensors.numpy.save_file({"w": np.zeros(2)}, tmp_path / "other")
    for path, cause in (
        (tmp_path / "other", "not a model that xornet"),
        (tmp_path / "absent", "No such file"),
    ):
        with pytest.raises(ModelError, match=cause):
            xornet.load(path)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    model = xornet.load(FIXTURE)
    (tmp_path / "m").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OutputError, match="No space left"):
        model.save(tmp_path / "m")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@posix_only
@pytest.mark.parametrize("handling", ["SIG_DFL", "SIG_IGN"], ids=["killed", "disk full"])
def test_a_save_that_is_cut_off_halfway_leaves_the_old_file(tmp_path, handling):
    (tmp_path / "m").write_bytes(b"old")
    script = f"""
import resource, signal, xornet
model = xornet.load({str(FIXTURE)!r})
signal.signal(signal.SIGXFSZ, signal.{handling})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
model.save("m")
"""
    result = python("-c", script, cwd=tmp_path)
    assert result.returncode < 0 if handling == "SIG_DFL" else "OutputError" in result.stderr
    assert (tmp_path / "m").read_bytes() == b"old"


@posix_only
def test_saving_keeps_a_link_and_the_files_permissions(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    xornet.load(FIXTURE).save(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600
    assert xornet.load(tmp_path / "real").interface.task == "classification"
