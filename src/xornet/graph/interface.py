"""What a graph's inputs and outputs mean to a user."""

import math
from dataclasses import dataclass

from xornet.graph.graph import Graph
from xornet.graph.layers import Size, require

TASKS = ("classification", "regression", "logic")
Label = bool | int | float | str


@dataclass(frozen=True)
class Interface:
    task: str = "regression"
    """"logic" has one yes-or-no answer in each output."""
    labels: tuple[Label, ...] = ()
    """The classes in the order of the outputs or, where an output is yes or no, (no, yes)."""
    input_names: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()
    image_shape: Size = ()
    """Of the raw images that the model was trained on: (height, width), then any channels."""
    is_imported: bool = False
    """The graph came from elsewhere, so nothing is known of how its inputs were prepared."""

    def check(self, graph: Graph) -> None:
        inputs, outputs = math.prod(graph.input_size), math.prod(graph.sizes[-1])
        require(self.task in TASKS, f"there is no task {self.task!r}")
        labels = {"classification": max(outputs, 2), "logic": 2, "regression": 0}[self.task]
        require(
            len(self.labels) == labels, f"{len(self.labels)} labels do not fit {outputs} outputs"
        )
        require(len(self.input_names) in (0, inputs), "the input names do not fit the inputs")
        require(len(self.output_names) in (0, outputs), "the output names do not fit the outputs")
        fits = math.prod(self.image_shape) == inputs and min(self.image_shape, default=0) > 0
        require(fits or not self.image_shape, "the image shape does not fit the inputs")
