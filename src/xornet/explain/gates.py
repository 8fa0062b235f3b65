"""Logic gates as threshold neurons with weights set by hand."""

from xornet.network import NeuralNetwork
from xornet.training.architecture import check_choice

_NEURONS = {
    "and": (-1.5, 1, 1),
    "or": (-0.5, 1, 1),
    "nand": (1.5, -1, -1),
    "nor": (0.5, -1, -1),
    "not": (0.5, -1),
}
_WIRINGS = {"xor": [["or", "nand"], ["and"]], "xnor": [["and", "nor"], ["or"]]}
GATES = (*_NEURONS, *_WIRINGS)


def gate(name: str) -> NeuralNetwork:
    """One neuron; or "xor", which is AND(OR, NAND), or "xnor", which is OR(AND, NOR)."""
    check_choice("The gate", name, GATES)
    matrices = [
        list(zip(*(_NEURONS[neuron] for neuron in layer), strict=True))
        for layer in _WIRINGS.get(name, [[name]])
    ]
    net = NeuralNetwork(
        [len(matrices[0]) - 1, *(len(matrix[0]) for matrix in matrices)], "step", output="step"
    )
    net.weights = matrices
    return net
