"""A neural network and its backpropagation, as the textbook gives them. It learns XOR.

Run it with `python main.py`; it needs only NumPy. Things to try: layers of [2, 1], which cannot
learn XOR; [2, 2, 1] with other seeds, which is sometimes stuck at 0.5; the targets of AND.
"""

from itertools import pairwise

import numpy as np


def sigmoid(z):
    return 0.5 + 0.5 * np.tanh(z / 2)  # 1 / (1 + e⁻ᶻ), in a form that cannot overflow


def sigmoid_slope(a):
    """The derivative of the sigmoid, from its output."""
    return a * (1 - a)


def with_bias(a):
    """A column of ones in front lets the first row of each weight matrix be the bias."""
    return np.column_stack([np.ones(len(a)), a])


class NeuralNetwork:
    def __init__(self, layers, seed=0):
        random = np.random.default_rng(seed)
        self.weights = [
            random.uniform(-1, 1, (inputs + 1, outputs)) for inputs, outputs in pairwise(layers)
        ]

    def forward(self, x):
        """The activations of every layer, starting with the inputs."""
        activations = [x]
        for theta in self.weights:
            z = with_bias(activations[-1]) @ theta
            activations.append(sigmoid(z))
        return activations

    def step(self, x, y, rate):
        """One step of gradient descent on E = ½(y − a)², averaged over the rows. Returns E."""
        activations = self.forward(x)
        output = activations.pop()
        delta = (output - y) * sigmoid_slope(output)  # ∂E/∂z in the last layer
        for theta, a in zip(reversed(self.weights), reversed(activations), strict=True):
            gradient = with_bias(a).T @ delta / len(x)
            delta = delta @ theta[1:].T * sigmoid_slope(a)  # ∂E/∂z one layer down
            theta -= rate * gradient
        return 0.5 * ((y - output) ** 2).sum() / len(x)


def main():
    x = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    y = np.array([[0], [1], [1], [0]])
    network = NeuralNetwork([2, 4, 1])
    for epoch in range(5001):
        error = network.step(x, y, rate=4)
        if epoch % 1000 == 0:
            print(f"epoch {epoch:4}  error {error:.5f}")
    for (a, b), (output,) in zip(x, network.forward(x)[-1], strict=True):
        print(f"{a} XOR {b} = {output:.3f}")


if __name__ == "__main__":
    main()
