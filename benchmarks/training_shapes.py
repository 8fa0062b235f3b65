"""The networks and random data on which training is timed."""

# Layers, batch, rows, epochs.
SHAPES = [
    ((2, 2, 2), 4, 4, 2000),
    ((2, 8, 8, 2), 32, 1024, 60),
    ((16, 32, 32, 4), 32, 8192, 8),
    ((16, 100, 26), 200, 20000, 6),
    ((64, 128, 128, 10), 128, 8192, 6),
    ((784, 256, 10), 128, 12800, 3),
]
ODD_SHAPES = [
    ((3, 5, 3), 1, 500, 20),
    ((7, 13, 9, 5), 10, 1000, 20),
    ((10, 9, 9, 9, 9, 9, 9, 3), 16, 2048, 10),
    ((30, 65, 33, 7), 50, 5000, 8),
    ((100, 130, 70, 11), 100, 5000, 5),
    ((300, 17, 300), 64, 4096, 4),
]


def data(sizes, rows):
    import numpy as np

    random = np.random.default_rng(0)
    return random.standard_normal((rows, sizes[0]), np.float32), np.arange(rows) % sizes[-1]
