"""Several small networks on one table, trained side by side and joined into one graph."""

import dataclasses
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

import numpy as np

from xornet.graph.graph import Graph, Node, Scaling, appended
from xornet.graph.layers import Array
from xornet.graph.structure import Add, Take
from xornet.training import scaling
from xornet.training.embedding import Embedding
from xornet.training.fit import Fit, Progress
from xornet.training.objectives import Correction


class Member(NamedTuple):
    fit: Fit
    gains: Array
    """Of each of the embedding's features. The network does not have those with 0."""
    correction: Correction = Correction()


class Team:
    """Runs fits on a thread each, which scales better than splitting their small layers."""

    def __init__(self, threads: int, report: Callable[[float], None]) -> None:
        """`report` is told how many fits are done so far, with their fractions."""
        self._threads, self._report = threads, report
        self._stop = threading.Event()
        self._shares: dict[int, float] = {}
        self.finished = 0
        """How many fits the runs so far have completed."""

    def watch(self, progress: Progress) -> None:
        self._shares[id(progress.history)] = progress.epochs_done / (progress.epochs or 1)
        if self._stop.is_set():
            raise KeyboardInterrupt

    def run(self, fits: Sequence[Fit]) -> None:
        self._shares = {}
        with ThreadPoolExecutor(self._threads) as pool:
            futures = [pool.submit(fit.run) for fit in fits]
            try:
                while wait(futures, 0.1).not_done:
                    self._report(self.finished + sum(list(self._shares.values())))
            except KeyboardInterrupt:
                self._stop.set()
                pool.shutdown(cancel_futures=True)
                raise
        for future in futures:
            future.result()
        self.finished += len(fits)


def best_mixture(scores: Sequence[Array], loss: Callable[[Array], float], size: int) -> list[int]:
    """From each candidate's scores on the same rows: those, with repeats, whose mean is best."""
    chosen, total = list[int](), np.zeros_like(scores[0])
    for count in range(1, size + 1):
        chosen.append(int(np.argmin([loss((total + each) / count) for each in scores])))
        total = total + scores[chosen[-1]]
    return chosen


def joined(embedding: Embedding, members: Sequence[Member], y_scaling: Scaling | None) -> Graph:
    """The mean of the members' corrected scores, with `y_scaling` undone."""
    # A lone member may be binary, and so unable to take its gains into its weights.
    is_used = np.any([member.gains for member in members], axis=0)
    shared = members[0].gains if len(members) == 1 else is_used.astype(float)
    front = embedding.graph(embedding.features(shared))
    offset, factor = (y_scaling.offset, y_scaling.factor) if y_scaling else (0.0, 1.0)
    corrections = [member.correction for member in members]
    shift = offset + sum(each.shift for each in corrections) / len(members) / factor
    nodes, total = list(front.nodes), 0
    for at, (fit, gains, correction) in enumerate(members, 1):
        architecture = dataclasses.replace(fit.state.architecture, output="identity")
        parameters, zeros = fit.state.parameters(), np.zeros(architecture.sizes[-1])
        own, source = np.flatnonzero(gains[is_used]).astype(np.int32), len(front.nodes)
        if len(members) > 1:
            x_scaling = Scaling(np.zeros(len(own)), gains[gains > 0])
            parameters = scaling.absorbed(parameters, x_scaling, None)
        if len(own) < is_used.sum():
            nodes.append(Node(Take(own), (source,)))
            source = len(nodes)
        own_shift = shift if at == len(members) else 0
        unscaling = Scaling(zeros + own_shift, zeros + len(members) * factor / correction.scale)
        member = scaling.graph_to_targets(architecture, parameters, unscaling)
        output = appended(nodes, member, source)
        if total:
            nodes.append(Node(Add(), (output, total)))
        total = len(nodes)
    return dataclasses.replace(front, nodes=tuple(nodes), output_offset=member.output_offset)
