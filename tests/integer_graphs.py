"""Graphs of packed weights and quantisers, for the tests of every back end."""

import numpy as np

from xornet.graph.graph import Graph, Node
from xornet.graph.layers import Affine, Bits, Dense, Signs
from xornet.graph.quantisers import Quantise, Staircase
from xornet.graph.spatial import Conv, MaxPool, Window
from xornet.graph.structure import Add, Concat, Reshape, Transpose


def packed(random, bits, *shape):
    if bits == 1:
        return Signs.of(random.normal(size=shape))
    return Bits.of(random.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), shape))


def quantiser(random, channels, low, high, spread=1.0):
    """For inputs of about this spread, with some channels that fall."""
    scale = random.uniform(0.5, 2, channels) * random.choice([1, 1, -1], channels)
    scale *= (high - low) / 4 / spread
    shift = random.uniform(low, high, channels)
    return Quantise(np.float32(scale), np.float32(shift), low, high)


def staircase(random, channels, steps, spread=1.0):
    levels = np.sort(np.round(random.normal(size=(steps, channels)) * spread * 4) / 4, axis=0)
    return Staircase(np.float32(levels), random.random(channels) < 0.3, -(steps // 2))


def network(seed):
    """With convolutions of each kind, a pool, a shortcut, a concatenation, a move and a dense layer."""
    random = np.random.default_rng(seed)
    nodes, sizes = [], [(int(random.choice([1, 3, 6])), 5, 6)]

    def add(layer, *inputs):
        inputs = inputs or (len(nodes),)
        sizes.append(layer.output_size(*(sizes[each] for each in inputs)))
        nodes.append(Node(layer, inputs))
        return len(nodes)

    def quantise(spread):
        bits, channels = int(random.choice([1, 2, 4, 8])), sizes[-1][0]
        if random.random() < 0.2:
            return add(staircase(random, channels, 2**bits - 1, spread))
        low = -int(random.integers(2**bits))
        return add(quantiser(random, channels, low, low + 2**bits - 1, spread))

    def convolve(outputs, groups=1, stride=1):
        bits, inputs = int(random.choice([1, 2, 3, 8, 9])), sizes[-1][0] // groups
        window = Window((3, 3), (stride, stride), pads=(1, 1, 1, 1))
        weights = packed(random, bits, outputs, inputs, 3, 3)
        reach = Graph(sizes[0], tuple(nodes)).spans[-1].largest
        add(Conv(weights, window=window, groups=groups, pad_value=float(random.integers(2))))
        return quantise(inputs**0.5 * 2**bits * reach / 2)

    quantise(1.0)
    width = int(random.choice([8, 18, 40]))
    first = convolve(width)
    second = convolve(width, int(random.choice([1, 2, width])))
    add(Affine(np.full(width, 0.5, np.float32), np.zeros(width, np.float32)))
    add(Add(), len(nodes), first)
    third = quantise(30.0)
    add(Concat(), third, third if random.random() < 0.5 else second)
    add(MaxPool(Window((2, 2))))
    quantise(30.0)
    add(Transpose((0, 2, 1)))
    convolve(int(random.choice([2, 33])), stride=2)
    add(Reshape((int(np.prod(sizes[-1])),)))
    add(Dense(packed(random, 4, sizes[-1][0], 7)))
    return Graph(sizes[0], tuple(nodes)), random.standard_normal((5, *sizes[0]), np.float32)
