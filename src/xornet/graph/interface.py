"""What a graph's inputs and outputs mean to a user."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from xornet.errors import SettingError
from xornet.graph.graph import Graph
from xornet.graph.layers import ACTIVATIONS, OMITTED_IF_UNSET, Array, Size, Softmax, require
from xornet.graph.probabilities import is_sigmoid, softmax_total, unmoved

TASKS = ("classification", "regression", "logic")
MISSING = ("", "na", "n/a", "nan", "nat", "null", "?", "#n/a", "<na>", "\\n")
"""In lower case. These mean "missing" in any column."""
NO_NUMBER = (
    *MISSING,
    "none",
    "-",
    "--",
    "–",
    "—",
    ".",
    "n.a.",
    "missing",
    "unknown",
    "#div/0!",
    "#value!",
)
"""And these do among numbers and dates."""
CLOCK, DAYS = "h:mm:ss", "days"
TIME_UNITS = {CLOCK: 1, DAYS: 86400}
"""The units of columns of durations or times of day, and the seconds that their numbers count."""
WEIGHT_NOTE = "the weight"
"""Why the column of the rows' weights is unused."""
Label = bool | int | float | str


@dataclass(frozen=True)
class Column:
    """A column of the table that a model was trained on, and the graph's inputs that it gives.

    A category gives its index in `categories`, or −1. A number gives itself, or `fill` if it is
    missing. A date does the same in days since 1970, and then gives that modulo each of `periods`.
    With `flags_missing`, one more input is 1 where the value was missing.
    """

    name: str
    kind: str
    """"number", "category", "date", "target" or "unused"."""
    categories: tuple[str, ...] = ()
    """"" stands for a missing value."""
    fill: float | None = None
    flags_missing: bool = False
    periods: tuple[float, ...] = ()
    decimal_mark: str = "."
    is_grouped: bool = False
    """Whether its numbers had separators of thousands."""
    date_order: str | None = None
    """"dmy" or "mdy", which leave 01.03.2020 as 1 March; or "m.d.y", which makes it 3 January."""
    note: str = ""
    """Why it is unused."""
    unit: str | None = field(default=None, metadata=OMITTED_IF_UNSET)
    """What its numbers were written with, such as "kg", "$" or "%", or one of `TIME_UNITS`."""
    utc_offset: int | None = field(default=None, metadata=OMITTED_IF_UNSET)
    """In minutes. Dates with a zone are moved to this clock. Without it, they count as written."""
    seen_range: tuple[float, float] | None = field(default=None, metadata=OMITTED_IF_UNSET)
    """The lowest and highest number or date in training."""

    def __post_init__(self) -> None:
        require(
            self.kind in ("number", "category", "date", "target", "unused"),
            f"a column cannot be {self.kind!r}",
        )
        is_known = self.decimal_mark in (".", ",") and self.date_order in (
            None,
            "dmy",
            "mdy",
            "m.d.y",
        )
        seen = (0, 0) if self.seen_range is None else self.seen_range
        is_in_range = (
            all(map(math.isfinite, (self.fill or 0, *self.periods, *seen)))
            and min(self.periods, default=1) > 0
            and len(seen) == 2
            and seen[0] <= seen[1]
            and abs(self.utc_offset or 0) < 24 * 60
        )
        require(is_known and is_in_range, f"the column {self.name!r} is described wrongly")

    @property
    def needs_version_2(self) -> bool:
        added = self.unit, self.utc_offset, self.seen_range
        return self.date_order == "m.d.y" or any(each is not None for each in added)

    @property
    def is_input(self) -> bool:
        return self.kind not in ("target", "unused")

    @property
    def inputs(self) -> int:
        return (1 + len(self.periods) + self.flags_missing) * self.is_input


@dataclass(frozen=True)
class Interface:
    """The task, labels and columns of a model. Prediction, scores and exports all follow it."""

    task: str = "regression"
    """"logic" has one yes-or-no answer in each output."""
    labels: tuple[Label, ...] = ()
    """The classes in the order of the outputs or, where an output is yes or no, (no, yes)."""
    input_names: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()
    image_shape: Size = ()
    """Of the raw images that the model was trained on: (height, width), then any channels."""
    has_byte_pixels: bool = False
    is_imported: bool = False
    """The graph came from elsewhere, so nothing is known of how its inputs were prepared."""
    columns: tuple[Column, ...] = ()
    """If it was trained on a table: all of that table's, in order."""
    has_header: bool = False
    losses: tuple[tuple[float, ...], ...] = ()
    """Points of the training curve: the epoch, the loss and any validation loss."""
    input_range: tuple[int, ...] | None = field(default=None, metadata=OMITTED_IF_UNSET)
    """If the graph's results hold only for whole numbers as inputs: the lowest and the highest."""
    tie_is_no: bool | None = field(default=None, metadata=OMITTED_IF_UNSET)
    """Whether a yes-or-no output that is exactly halfway means no, as in a file with `p > 0.5`."""

    def is_task_guessed(self, graph: Graph) -> bool:
        """Whether an imported graph's outputs are taken for class scores with nothing to show it."""
        is_numbered = self.labels == tuple(range(math.prod(graph.sizes[-1])))
        if not (self.is_imported and self.task == "classification" and is_numbered):
            return False
        is_softmax = isinstance(graph.layer(unmoved(graph, len(graph.nodes))), Softmax)
        return not is_softmax and softmax_total(graph) is None

    def with_task(self, task: str, graph: Graph) -> Self:
        if task not in TASKS:
            raise SettingError(f"task must be one of {', '.join(TASKS)}; not {task!r}.")
        if task == self.task:
            return self
        if not self.is_imported:
            raise SettingError(f"This model was trained for {self.task}, not for {task}.")
        classes = max(math.prod(graph.sizes[-1]), 2)
        labels = {"classification": classes, "logic": 2, "regression": 0}[task]
        return replace(self, task=task, labels=tuple(range(labels)))

    def middle(self, graph: Graph) -> float:
        """The lowest yes-or-no output that means yes: it runs from −1 or from 0, up to 1."""
        precision = np.finfo(graph.dtype)
        if (self.labels == (-1, 1) or self.is_imported) and not self._is_chance(graph):
            return float(precision.tiny) if self.tie_is_no else 0.0
        return 0.5 + float(precision.epsneg) if self.tie_is_no else 0.5

    def _is_chance(self, graph: Graph) -> bool:
        last = graph.layer(unmoved(graph, len(graph.nodes)))
        return getattr(last, "name", "") in ("sigmoid", "step")

    def answers(self, graph: Graph, outputs: Array) -> Array:
        """From a graph's outputs, values or indices into `labels`. A single column is a vector."""
        if self.task == "classification" and (classes := math.prod(outputs.shape[1:])) > 1:
            return outputs.reshape(len(outputs), classes).argmax(axis=1)
        if self.task != "regression":
            outputs = (outputs >= self.middle(graph)).astype(int)
        return outputs[:, 0] if outputs.shape[1:] == (1,) else outputs

    def chances(self, graph: Graph, outputs: Array) -> Array:
        if self.task == "regression":
            raise SettingError("This model predicts values, so it has no probabilities.")
        outputs = outputs.reshape(len(outputs), math.prod(outputs.shape[1:]))
        if self.task == "classification" and outputs.shape[1] > 1:
            return _class_chances(graph, outputs)
        yes = self._chance_of_yes(graph, outputs)
        return np.hstack([1 - yes, yes]) if yes.shape[1] == 1 else yes

    def _chance_of_yes(self, graph: Graph, outputs: Array) -> Array:
        if self.is_imported and not self._is_chance(graph):
            return ACTIVATIONS["sigmoid"](outputs)
        return np.clip(outputs if self.middle(graph) else (outputs + 1) / 2, 0, 1)

    def check(self, graph: Graph) -> None:
        inputs = math.prod(graph.input_size)
        outputs = math.prod(graph.sizes[-1])
        require(self.task in TASKS, f"there is no task {self.task!r}")
        labels = {"classification": max(outputs, 2), "logic": 2, "regression": 0}[self.task]
        require(
            len(self.labels) == labels, f"{len(self.labels)} labels do not fit {outputs} outputs"
        )
        require(len(self.input_names) in (0, inputs), "the input names do not fit the inputs")
        require(len(self.output_names) in (0, outputs), "the output names do not fit the outputs")
        fits = math.prod(self.image_shape) == inputs and min(self.image_shape, default=0) > 0
        require(fits or not self.image_shape, "the image shape does not fit the inputs")
        targets = sum(column.kind == "target" for column in self.columns)
        fits = sum(column.inputs for column in self.columns) == inputs and targets > 0
        require(fits or not self.columns, "the table's columns do not fit the inputs")
        require(self.input_range is None or len(self.input_range) == 2, "its inputs have no range")
        has_offset = graph.output_offset is not None
        require(self.task == "regression" or not has_offset, "only values can have an offset")


def _class_chances(graph: Graph, outputs: Array) -> Array:
    """Outputs that are not known to be probabilities, or multiples of them, are taken as logits."""
    total = softmax_total(graph)
    if total is None and not is_sigmoid(graph, len(graph.nodes)):
        return Softmax().forward(outputs)
    if total is not None and math.isclose(total, 1, rel_tol=1e-6):
        return outputs
    return outputs / np.maximum(outputs.sum(axis=1, keepdims=True), np.finfo(outputs.dtype).tiny)
