"""One tab's network. It trains only when the page asks for a frame, so a closed tab costs nothing."""

import base64
import time
from typing import Any

import numpy as np

from xornet.data.splits import at_random
from xornet.data.tables.inference import Found
from xornet.data.targets import output_for
from xornet.errors import DataError, DivergedError, SettingError
from xornet.explain import explain_step
from xornet.explain.projection import plane_of
from xornet.export import render
from xornet.graph.folding import fold
from xornet.graph.graph import Graph
from xornet.graph.interface import Interface
from xornet.graph.layers import Array
from xornet.network import NeuralNetwork
from xornet.playground.config import Config, is_number
from xornet.playground.problems import feature_graph, problem_of
from xornet.precision import SIGNS
from xornet.training.architecture import Architecture
from xornet.training.diagnosis import Case, diagnose
from xornet.training.examples import Examples
from xornet.training.fit import History
from xornet.training.scaling import graph_to_targets
from xornet.training.settings import Settings
from xornet.training.state import State
from xornet.training.trainer import MOST_EPOCHS_AT_ONCE, Trainer

_PLANE, _NEURON = 96, 24
"""The sides, in samples, of the large picture and of each neuron's."""
_FRAME_SECONDS = 0.006
_KEPT_LOSSES = 400
_DOWNLOADS = ("model.safetensors", "model.c", "main.py", "model.js", "model.onnx")
Reply = dict[str, Any]


def _as_bytes(values: Array) -> str:
    """From 0–1, column by column."""
    return base64.b64encode(
        (np.nan_to_num(values.T).clip(0, 1) * 255 + 0.5).astype(np.uint8).tobytes()
    ).decode()


class Run:
    """A tab's problem, network and trainer, from which its session gets each frame."""

    def __init__(self, config: Config, columns: list[Found], before: "Run | None") -> None:
        """Goes on from the weights of `before` if they fit."""
        self._config = config
        self._problem = problem = problem_of(config, columns)
        self._front = feature_graph(config.features, problem.x_scaling)
        classes = len(problem.labels)
        random = np.random.default_rng(config.seed)
        sizes = (len(config.features), *config.hidden, classes if classes > 2 else 1)
        output = output_for("classification" if classes else "regression", sizes[-1])
        self._architecture = architecture = Architecture(
            sizes, config.activation, output, config.precision, "float32"
        )
        parameters, self._epoch = architecture.initial(random), 0
        if before and before._architecture == architecture:
            parameters = before._state.parameters()
            self._epoch = before._epoch
        elif config.weights:
            parameters = parameters._replace(weights=architecture.checked(config.weights))
        self._state: State = State.of(architecture, config.optimizer, parameters)
        rows = np.arange(len(problem.x))
        share = 100 if config.data in ("table", "drawn") else config.split
        count = max(len(rows) * share // 100, 2)
        self._rows, self._test_rows = at_random(rows, count, np.random.default_rng(config.seed))
        y = (
            problem.y.astype(np.int32)
            if classes > 2
            else problem.y.astype(np.float32)[:, None].copy()
        )
        self._examples = Examples(
            np.ascontiguousarray(self._front.forward(problem.x)), y, sizes[-1], self._rows
        )
        self._trainer = self._new_trainer() if len(self._rows) >= 2 else None
        self._grids = [self._front.forward(self._grid(side)) for side in (_PLANE, _NEURON)]
        self._diagnosis, self._diagnosed_at = "", -np.inf

    def _new_trainer(self) -> Trainer:
        config, examples = self._config, self._examples
        field = {"l1": "l1", "l2": "weight_decay", "dropout": "dropout"}.get(config.penalty)
        batch = max(config.batch, 1 if config.precision == "float" else 2)
        penalty: dict[str, Any] = {field: config.strength} if field else {}
        settings = Settings(
            None, batch, config.optimizer, config.rate, threads=1, **penalty
        ).completed(self._architecture, examples)
        self._history = History(settings=settings)
        self._baseline = examples.baseline_loss(
            self._rows, self._architecture.output, settings.loss
        )
        return Trainer(self._state, examples, settings, config.seed + self._epoch)

    def _grid(self, side: int) -> Array:
        left, right, bottom, top = self._problem.view
        steps = (np.arange(side) + 0.5) / side
        return np.stack(
            np.meshgrid(left + steps * (right - left), top - steps * (top - bottom)), axis=-1
        ).reshape(-1, 2)

    def _graph(self) -> Graph:
        """From the two raw inputs to the outputs in the data's own units."""
        parameters, y_scaling = self._state.parameters(), self._problem.y_scaling
        return fold(self._front.then(graph_to_targets(self._architecture, parameters, y_scaling)))

    def scene(self) -> Reply:
        """What stays the same from frame to frame."""
        problem = self._problem
        network = fold(self._architecture.graph(self._state.parameters()))
        is_test = np.isin(np.arange(len(problem.x)), self._test_rows)
        return {
            "points": np.column_stack([problem.x, problem.y, is_test]).tolist(),
            "labels": list(map(str, problem.labels)),
            "names": problem.names,
            "view": problem.view,
            "note": problem.note,
            "sizes": self._architecture.sizes,
            "is_binary": [plan.grid == SIGNS for plan in self._architecture.layers],
            "bytes": sum(
                array.nbytes for layer, _ in network.nodes for array in layer.arrays().values()
            ),
            "sides": [_PLANE, _NEURON],
        }

    def train(self, request: Reply) -> Reply:
        """As many of `epochs` as fit into one frame, and at least one."""
        if self._trainer is None:
            raise DataError("Draw at least two points first.")
        if not is_number(wanted := request.get("epochs", 0), 1, 10**9):
            raise SettingError("epochs must be a number from 1 up.")
        goal = self._epoch + int(wanted)
        deadline = time.perf_counter() + _FRAME_SECONDS
        count = 1
        before = self._state.parameters()
        while count:
            self._history.loss += self._trainer.train(np.full(count, self._config.rate)).tolist()
            self._epoch += count
            affordable = min(
                2 * count, MOST_EPOCHS_AT_ONCE, 2_000_000 // self._trainer.epoch_cost + 1
            )
            count = min(affordable, goal - self._epoch) * (time.perf_counter() < deadline)
        del self._history.loss[:-_KEPT_LOSSES]
        if not self._state.largest() < 1e8:
            self._state.load(before)
            raise DivergedError(
                f"Diverged at learning rate {self._config.rate:g}: lower it, and reset."
            )
        return self.frame(is_urgent=self._epoch == goal and bool(request.get("last")))

    def weight(self, request: Reply) -> Reply:
        parameters = self._state.parameters()
        place: list[Any] = [request.get(name) for name in ("layer", "source", "target")]
        shapes = [matrix.shape for matrix in parameters.weights]
        is_there = (
            all(type(at) is int and at >= 0 for at in place)
            and place[0] < len(shapes)
            and np.less(place[1:], shapes[place[0]]).all()
        )
        if not is_there or not is_number(request.get("value"), -1e6, 1e6):
            raise SettingError("A weight is a number from −1,000,000 to 1,000,000.")
        layer, source, target = place
        parameters.weights[layer][source, target] = request["value"]
        self._state.write(parameters)
        return self.frame()

    def explain(self, request: Reply) -> Reply:
        """One step of plain gradient descent on one training row; `apply` also takes it."""
        if not len(self._rows) or type(row := request.get("row")) is not int:
            raise DataError("There is no row to learn from.")
        architecture = self._architecture
        parameters = self._state.parameters()
        row = self._rows[row % len(self._rows)]
        net = NeuralNetwork(
            architecture.sizes,
            architecture.activation,
            output=architecture.output,
            precision=architecture.precision,
        )
        net.weights = parameters.weights
        loss = self._examples.loss_for(architecture.output, None)
        step = explain_step(
            net,
            self._examples.x[row],
            self._examples.targets(np.array([row])),
            self._config.rate,
            loss,
            check=False,
        )
        if request.get("apply") and step.new_error < 1e12:
            self._state.write(
                parameters._replace(weights=[layer.new_weights for layer in step.layers])
            )
            return self.explain({"row": request["row"]})
        return {"step": step.as_dict(), "point": int(row)} | self.frame()

    def download(self, request: Reply) -> Reply:
        if (name := request.get("name")) not in _DOWNLOADS:
            raise SettingError(f"The downloads are {', '.join(_DOWNLOADS)}.")
        labels = self._problem.labels
        interface = Interface(
            "classification" if labels else "regression", labels, self._problem.names
        )
        return {"content": base64.b64encode(render(self._graph(), interface, name)).decode()}

    def frame(self, is_urgent: bool = True) -> Reply:
        scores = self._scores(is_urgent) if self._trainer else {}
        parameters = self._state.parameters()
        graph = self._architecture.graph(parameters)
        is_value = not self._problem.labels
        plane = graph.forward(self._grids[0])
        outputs = self._activations(graph, self._grids[1])
        spans = [
            np.abs(a).max(axis=0) + 1e-9 if at == 0 or self._is_unbounded else 1
            for at, a in enumerate(outputs[:-1])
        ]
        is_chance = [
            at > 0 and self._config.activation == "sigmoid" and self._config.precision != "xnor"
            for at in range(len(spans))
        ]
        neurons = [
            a if chance else (a / span + 1) / 2
            for a, span, chance in zip(outputs, spans, is_chance, strict=False)
        ]
        hidden = []
        if self._trainer:
            last_hidden = self._activations(graph, self._examples.x[:500])[-2]
            hidden = plane_of(last_hidden).astype(float).round(3).tolist()
        neurons.append((outputs[-1] + 1) / 2 if is_value else outputs[-1])
        return {
            "epoch": self._epoch,
            "plane": _as_bytes((plane + 1) / 2 if is_value else plane),
            "neurons": _as_bytes(np.hstack(neurons)),
            "hidden": hidden,
            "weights": [matrix.astype(float).round(4).tolist() for matrix in parameters.weights],
            "diagnosis": self._diagnosis,
            **scores,
        }

    @property
    def _is_unbounded(self) -> bool:
        return self._config.activation not in ("tanh", "sigmoid")

    def _activations(self, graph: Graph, x: Array) -> list[Array]:
        """The inputs, then each layer's outputs: what the next layer with weights reads."""
        values = graph.values(x)
        return [values[at - 1] for at in range(1, len(values)) if graph.precision(at)] + values[-1:]

    def _scores(self, is_urgent: bool) -> Reply:
        assert self._trainer
        examples, scores = self._examples, dict[str, Any]()
        for name, rows in ("test", self._test_rows), ("train", self._rows):
            if len(rows):
                loss, outputs = self._trainer.assess(examples, rows)
                right = (
                    1 - float(examples.wrong(rows, outputs).mean())
                    if self._problem.labels
                    else None
                )
                scores[name] = {"loss": loss if np.isfinite(loss) else None, "accuracy": right}
        scores["outputs"] = outputs[:4, 0].tolist()
        if self._epoch and (is_urgent or time.monotonic() > self._diagnosed_at + 0.5):
            case = Case(
                self._architecture, self._state.parameters(), examples, self._rows, self._history
            )
            findings = [
                finding
                for finding in diagnose(case, loss, outputs, self._baseline)
                if finding.name != "unfinished"
            ]
            is_too_soon = (
                self._epoch < 200
                and findings
                and findings[0].name in ("local minimum", "saturation")
            )
            self._diagnosis = "" if is_too_soon else "".join(map(str, findings[:1]))
            self._diagnosed_at = time.monotonic()
        return scores
