"""Several small networks on one table, trained side by side and joined into one graph."""

import dataclasses
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from xornet.graph.graph import Graph, Node, Scaling, appended
from xornet.graph.layers import Affine
from xornet.graph.structure import Add
from xornet.training import scaling
from xornet.training.fit import Fit, Progress


class Members:
    """Runs fits on a thread each, which scales better than splitting their small layers."""

    def __init__(self, threads: int, report: Callable[[float], None]) -> None:
        """`report` is told the epochs done so far, over all fits."""
        self._threads, self._report = threads, report
        self._stop = threading.Event()
        self._epochs: dict[int, float] = {}

    def watch(self, progress: Progress) -> None:
        self._epochs[id(progress.history)] = progress.epochs_done
        if self._stop.is_set():
            raise KeyboardInterrupt

    def run(self, fits: Sequence[Fit]) -> None:
        with ThreadPoolExecutor(self._threads) as pool:
            futures = [pool.submit(fit.run) for fit in fits]
            try:
                while wait(futures, 0.1).not_done:
                    self._report(sum(list(self._epochs.values())))
            except KeyboardInterrupt:
                self._stop.set()
                pool.shutdown(cancel_futures=True)
                raise
        for future in futures:
            future.result()


def joined(front: Graph, fits: Sequence[Fit], y_scaling: Scaling | None) -> Graph:
    """The mean of the networks' outputs, on the features that `front` gives."""
    nodes, total = list(front.nodes), None
    for fit in fits:
        member = scaling.graph_to_targets(fit.state.architecture, fit.state.parameters(), y_scaling)
        output = appended(nodes, member, len(front.nodes))
        if total:
            nodes.append(Node(Add(), (output, total)))
        total = len(nodes)
    if len(fits) > 1:
        share = np.full(member.sizes[-1], 1 / len(fits), np.float32)
        nodes.append(Node(Affine(share, 0 * share), (len(nodes),)))
    return dataclasses.replace(front, nodes=tuple(nodes), output_offset=member.output_offset)
