"""Training a convolutional network, with checkpoints from which a killed run goes on."""

import copy
import hashlib
import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from xornet.errors import DivergedError, SettingError
from xornet.graph.layers import Array, Size
from xornet.torch.checkpoint import Checkpoint
from xornet.torch.cluster import Cluster
from xornet.torch.images import as_batch, augmented
from xornet.torch.networks import NETWORKS
from xornet.training.examples import Examples
from xornet.training.fit import History, Progress, Watcher
from xornet.training.settings import Settings

CHECKPOINT_SECONDS = 30
_WARM_UP = 0.03
_LABEL_SMOOTHING = 0.05
# Only CUDA's allocator raises `torch.OutOfMemoryError`. Its driver, MPS and the CPU just say so.
_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory|ALLOC_FAILED")


class ConvolutionalFit:
    """Each step's rows, augmentation and dropout follow from the seed and the step's number alone."""

    def __init__(
        self,
        name: str,
        precision: str,
        shape: Size,
        examples: Examples,
        validation: Examples | None,
        settings: Settings,
        seed: int,
        cluster: Cluster,
        checkpoint_stem: Path | None,
        watcher: Watcher | None,
    ) -> None:
        """`shape` is an image's (height, width, channels)."""
        assert (
            settings.epochs
            and settings.batch_size
            and settings.learning_rate is not None
            and examples.x_scaling
        )
        self.examples = examples
        self.validation = validation
        self._seed = seed
        self._watcher = watcher
        self._images = examples.x.reshape(-1, *shape)
        self._scaling = examples.x_scaling
        self._epochs, self._rate = settings.epochs, settings.learning_rate
        self._batch_size = settings.batch_size
        self._steps_an_epoch = max(len(examples.rows) // max(settings.batch_size, 2), 1)
        self.cluster, self.history = cluster, History()
        if settings.threads:
            torch.set_num_threads(settings.threads)
        with self._memory_explained(), self.cluster.own_randomness():
            self.cluster.seed(seed)
            self.network = NETWORKS[name].build((shape[2], *shape[:2]), examples.outputs, precision)
            self.network.to(self.cluster.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimiser = torch.optim.Adam(self.network.parameters(), fused=True)
        self._step = 0
        self._loss_sum = torch.zeros((), device=self.cluster.device)
        self._best: dict[str, Any] | None = None
        self._checkpoint, self._saved_at = None, time.monotonic()
        if checkpoint_stem and self.cluster.rank == 0:
            run = hashlib.sha256(
                repr(
                    (name, precision, shape, seed, self._epochs, self._rate, self._steps_an_epoch)
                ).encode()
            )
            for array in examples.x, examples.y, examples.rows:
                run.update(array.data)
            self._checkpoint = Checkpoint(
                Path(f"{checkpoint_stem}.{run.hexdigest()[:8]}.checkpoint")
            )

    @property
    def has_stepped(self) -> bool:
        return self._step > 0

    def run(self) -> None:
        """However it ends, `network` is then the best so far."""
        try:
            with self._memory_explained(), self.cluster.own_randomness():
                self._resume()
                learner = self.cluster.wrap(self.network)
                while len(self.history.loss) < self._epochs:
                    self._train_epoch(learner)
        finally:
            if self._best:
                self.network.load_state_dict(self._best)

    def discard_checkpoint(self) -> None:
        if self._checkpoint:
            self._checkpoint.discard()

    @contextmanager
    def _memory_explained(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if not isinstance(error, torch.OutOfMemoryError) and not _OUT_OF_MEMORY.search(
                str(error)
            ):
                raise
            height, width = self._images.shape[1:3]
            raise SettingError(
                f"PyTorch ran out of memory on {self.cluster.device} with batches of {self._batch_size} "
                f"images of {width}×{height}. Lower the batch size or the image size."
            ) from error

    def _train_epoch(self, learner: torch.nn.Module) -> None:
        epoch, steps = len(self.history.loss), self._steps_an_epoch
        order = np.random.default_rng([self._seed, epoch]).permutation(self.examples.rows)
        learner.train()
        for rows in np.array_split(order, steps)[self._step - epoch * steps :]:
            if time.monotonic() - self._saved_at > CHECKPOINT_SECONDS:
                self._save()
            self._train_step(learner, rows)
            if self._watcher:
                self._watcher(Progress(self._step / steps, self._epochs, self.history))
        self.history.loss.append(self._loss_sum.item() / steps)
        self._loss_sum.zero_()
        if not math.isfinite(self.history.loss[-1]):
            self.discard_checkpoint()
            raise DivergedError(
                f"Diverged by epoch {epoch + 1} at learning rate {self._rate:g}. Lower the rate."
            )
        if self.validation and self.cluster.rank == 0:
            self._validate(self.validation.rows)
        self._save()

    def _train_step(self, learner: torch.nn.Module, rows: Array) -> None:
        cluster = self.cluster
        random = np.random.default_rng([self._seed, self._step, self.cluster.rank, 1])
        cluster.seed(int(random.integers(2**63)))
        # The batch is shared out, so the recipe is the same for any number of processes.
        rows = np.resize(rows, max(len(rows), 2 * cluster.size))[cluster.rank :: cluster.size]
        done = (self._step + 0.5) / (self._steps_an_epoch * self._epochs)
        self._optimiser.param_groups[0]["lr"] = (
            self._rate * min(done / _WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2
        )
        x = as_batch(augmented(self._images[rows], random), self._scaling, cluster.device)
        y = torch.from_numpy(self.examples.y[rows]).to(cluster.device, torch.int64)
        with self._autocast():
            loss = torch.nn.functional.cross_entropy(
                learner(x), y, label_smoothing=_LABEL_SMOOTHING
            )
        self._optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        self._optimiser.step()
        self._step += 1
        self._loss_sum = self._loss_sum + loss.detach()

    def _autocast(self) -> torch.autocast:
        return torch.autocast(
            self.cluster.device.type, torch.bfloat16, self.cluster.has_fast_bfloat16
        )

    def logits(self, rows: Array) -> Array:
        self.network.eval()
        with self._memory_explained(), torch.no_grad(), self._autocast():
            parts = np.array_split(rows, math.ceil(len(rows) / min(self._batch_size, 64)))
            batches = (self._images[part] for part in parts)
            scores = [
                self.network(as_batch(batch, self._scaling, self.cluster.device))
                for batch in batches
            ]
        return torch.cat(scores).float().cpu().numpy()

    def _validate(self, rows: Array) -> None:
        errors = self.history.validation_error
        errors.append(float(self.examples.wrong(rows, self.logits(rows)).mean()))
        if errors[-1] <= min(errors):
            self._best = copy.deepcopy(self.network.state_dict())
            self.history.best_epoch = len(errors) - 1

    def _save(self) -> None:
        if self._checkpoint:
            parts = {
                "network": self.network.state_dict(),
                "optimiser": self._optimiser.state_dict(),
                "best": self._best,
            }
            progress = {
                "step": self._step,
                "loss_sum": self._loss_sum,
                "history": vars(self.history),
            }
            self._checkpoint.save(parts | progress)
        self._saved_at = time.monotonic()

    def _resume(self) -> None:
        saved = self._checkpoint.load() if self._checkpoint else None
        if saved := self.cluster.from_leader(saved):
            self.network.load_state_dict(saved["network"])
            self._optimiser.load_state_dict(saved["optimiser"])
            self._step = saved["step"]
            self._best = saved["best"]
            self.history = History(**saved["history"])
            self._loss_sum = saved["loss_sum"].to(self.cluster.device)
