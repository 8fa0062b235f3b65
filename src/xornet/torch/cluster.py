"""The processes of one training run: just this one, or those that `torchrun` started."""

import os
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import distributed


class Cluster:
    """This process's rank among `size` processes, and the device that it trains on."""

    def __init__(self) -> None:
        self.rank = int(os.environ.get("RANK", 0))
        self.size = int(os.environ.get("WORLD_SIZE", 1))
        self.device = torch.device("cpu")
        if torch.cuda.is_available():
            self.device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
            torch.cuda.set_device(self.device)
        elif torch.backends.mps.is_available() and self.size == 1:
            self.device = torch.device("mps")
        self._owns_group = self.size > 1 and not distributed.is_initialized()
        if self._owns_group:
            distributed.init_process_group("nccl" if self.device.type == "cuda" else "gloo")

    @property
    def has_fast_bfloat16(self) -> bool:
        if self.device.type == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        return self.device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))

    def own_randomness(self) -> AbstractContextManager[None]:
        """Puts back, on leaving, the state of each generator that `seed` sets."""
        devices = [] if self.device.type == "cpu" else [self.device]
        return torch.random.fork_rng(devices, device_type=self.device.type)

    def seed(self, seed: int) -> None:
        """Unlike `torch.manual_seed`, this leaves the machine's other GPUs alone."""
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)

    def wrap(self, network: torch.nn.Module) -> torch.nn.Module:
        return torch.nn.parallel.DistributedDataParallel(network) if self.size > 1 else network

    def from_leader(self, value: Any) -> Any:
        """Machines need share no disk: the leader reads, and the others get a copy."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def close(self) -> None:
        if self._owns_group:
            distributed.destroy_process_group()
