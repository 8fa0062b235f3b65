"""Training with `--arch` when the disk or the device fails. GPUs are stand-ins here."""

import errno
import os
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from support import write_idx_folder
from torch import distributed

from xornet.graph.graph import Scaling
from xornet.torch.cluster import Cluster
from xornet.torch.images import as_batch


@pytest.fixture
def train(command, tmp_path):
    write_idx_folder(tmp_path / "idx")
    arguments = [
        "train",
        "idx",
        "--arch",
        "convnet",
        "--epochs",
        "12",
        "--threads",
        "1",
        "-o",
        "model.safetensors",
    ]
    return lambda **options: command(*arguments, **options)


def test_a_checkpoint_that_cannot_be_written_is_reported_once(train, monkeypatch):
    replace = os.replace

    def replace_unless_checkpoint(draft, target):
        if Path(target).suffix == ".checkpoint":
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(draft, target)

    monkeypatch.setattr("os.replace", replace_unless_checkpoint)
    assert train().err.count("No space left on device") == 1
    assert sorted(path.name for path in Path().iterdir()) == ["idx", "model.safetensors"]


def test_a_checkpoint_that_cannot_be_removed_is_reported_and_may_be_damaged(train, monkeypatch):
    unlink = Path.unlink

    def unlink_unless_checkpoint(path, **options):
        if path.suffix == ".checkpoint":
            raise OSError(errno.EACCES, "Permission denied")
        unlink(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", unlink_unless_checkpoint)
        assert "Cannot remove" in train().err
    model = Path("model.safetensors").read_bytes()
    (checkpoint,) = Path().glob("*.checkpoint")
    torch.save({"step": 1}, checkpoint)
    assert "is damaged" in train().err
    assert Path("model.safetensors").read_bytes() == model


@pytest.mark.parametrize("place", ["torch.nn.Module.to", "torch.Tensor.backward"])
@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError("Tried to allocate 2 GiB"), RuntimeError("MPS backend out of memory")],
)
def test_running_out_of_memory_names_the_cure(train, monkeypatch, place, error):
    monkeypatch.setattr(place, Mock(side_effect=error))
    assert "batches of 64 images of 6×6. Lower the batch size" in train(status=1).error


def test_no_other_error_is_taken_for_a_lack_of_memory(train, monkeypatch):
    monkeypatch.setattr("torch.Tensor.backward", Mock(side_effect=RuntimeError("another cause")))
    with pytest.raises(RuntimeError, match="another cause"):
        train()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float64])
def test_images_reach_the_device_in_a_type_that_every_device_has(monkeypatch, dtype):
    sent, send = [], torch.Tensor.to
    monkeypatch.setattr(
        torch.Tensor, "to", lambda x, device: sent.append(x.dtype) or send(x, device)
    )
    scaling = Scaling(np.array([1.0]), np.array([0.5]))
    batch = as_batch(np.full((1, 2, 2, 1), 7, dtype), scaling, torch.device("cpu"))
    assert batch.tolist() == [[[[3, 3], [3, 3]]]]
    assert sent in ([torch.uint8], [torch.float32])


def test_only_the_generators_of_the_cpu_and_one_gpu_are_seeded_and_put_back(monkeypatch):
    cuda = Mock(**{"device_count.return_value": 8, "get_rng_state.return_value": "state"})
    for name in [
        "device_count",
        "get_rng_state",
        "set_rng_state",
        "manual_seed",
        "manual_seed_all",
    ]:
        monkeypatch.setattr(torch.cuda, name, getattr(cuda, name))
    cluster, before = Cluster(), torch.get_rng_state()
    cluster.device = torch.device("cuda", 3)
    with cluster.own_randomness():
        cluster.seed(5)
        assert torch.initial_seed() == 5
    assert torch.equal(torch.get_rng_state(), before)
    cuda.manual_seed.assert_called_once_with(5)
    cuda.manual_seed_all.assert_not_called()
    cuda.set_rng_state.assert_called_once_with("state", cluster.device)


@pytest.mark.parametrize("users_own", [True, False])
def test_a_process_group_is_destroyed_only_by_its_maker(monkeypatch, users_own):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(distributed, "is_initialized", lambda: users_own)
    monkeypatch.setattr(distributed, "init_process_group", make := Mock())
    monkeypatch.setattr(distributed, "destroy_process_group", destroy := Mock())
    Cluster().close()
    assert make.call_count == destroy.call_count == (0 if users_own else 1)
