"""Why a network did not learn its data, and what to change."""

import numpy as np

from xornet.graph.layers import Array
from xornet.training.examples import Examples
from xornet.training.fit import History
from xornet.training.settings import Settings, default_rate
from xornet.training.state import State


def diagnose(state: State, examples: Examples, settings: Settings, history: History) -> str:
    architecture = state.architecture
    if examples.contradiction and examples.is_table:
        first, second = examples.contradiction
        return f"Rows {first + 1} and {second + 1} have the same inputs and different targets: correct one."
    if architecture.is_linear and examples.has_two_levels and not _is_separable(examples):
        if len(architecture.sizes) == 2:
            cure = f"add a hidden layer, as in {[architecture.sizes[0], 8, architecture.sizes[1]]}"
        else:
            cure = 'layers of identity activations are still one line, so use activation="tanh"'
        return f"No line separates the rows, and this network can only draw a line: {cure}."
    usual = default_rate(architecture, settings.optimizer, examples.is_table)
    rate = settings.learning_rate or 0
    if not usual / 30 < rate < usual * 30:
        return (
            f"The learning rate {rate:g} is too {'high' if rate > usual else 'low'}: try {usual:g}."
        )
    if settings.weight_decay or settings.dropout or settings.input_dropout:
        return "Weight decay or dropout may be holding it back: lower them."
    if architecture.is_linear:
        return "This network is linear in its inputs: add a hidden layer with a tanh or relu activation."
    starts = f"all {history.restarts + 1} starts" if history.restarts else "its one start"
    doubt = (
        "" if examples.is_table else ", or check that the inputs say something about the targets"
    )
    return f"It stalled from {starts}, so it is probably too small: add hidden neurons{doubt}."


def _is_separable(examples: Examples) -> bool:
    """False is a proof: it holds for a sample of the rows."""
    rows = examples.sample(512)
    x, targets = examples.x[rows].astype(float), examples.targets(rows)
    is_yes = targets > sum(examples.target_range) / 2
    if examples.has_classes:
        first = is_yes[:, is_yes[0].argmax()]
        pairs = [(x[first | other], first[first | other]) for other in is_yes.T[:16]]
    else:
        pairs = [(x, column) for column in is_yes.T[:16]]
    return all(separating_weights(*pair) is not None for pair in pairs)


def separating_weights(x: Array, is_yes: Array) -> Array | None:
    """One neuron's weights, bias first, that put each row on its side with a margin of 1."""
    from scipy.optimize import linprog

    sides = np.where(is_yes, -1.0, 1.0)[:, None] * np.column_stack([np.ones(len(x)), x])
    result = linprog(np.zeros(sides.shape[1]), sides, -np.ones(len(x)), bounds=(None, None))
    return result.x if result.success else None
