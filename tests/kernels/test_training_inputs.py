"""The sparse, penalty and jitter kernels, against NumPy and scikit-learn."""

import numpy as np
import pytest
import scipy.sparse
from sklearn import neural_network
from support import assert_same_weights

from xornet import MLPRegressor
from xornet.engine.sparse import SparseDense
from xornet.graph.layers import Dense
from xornet.kernels.jit import memory
from xornet.kernels.jit.reach import ReachError
from xornet.kernels.jit.variables import Slot
from xornet.kernels.rows import LOOK_AHEAD, Jitter, Source, load_rows
from xornet.training.architecture import Architecture
from xornet.training.examples import Examples
from xornet.training.settings import ScikitLearn, Settings
from xornet.training.state import State
from xornet.training.trainer import Trainer

WIDTHS = [1, 2, 7, 8, 9, 15, 16, 17, 33, 48, 65, 130]


def sparse_rows(random, rows, columns, dtype, index_type=np.int32):
    """The first row is empty, and the last one ends in the last column."""
    x = random.normal(size=(rows, columns)) * (random.random((rows, columns)) < 0.3)
    x[0], x[-1, -1] = 0, 1
    matrix = scipy.sparse.csr_matrix(x.astype(dtype))
    matrix.indices = matrix.indices.astype(index_type)
    matrix.indptr = matrix.indptr.astype(index_type)
    return matrix


@pytest.mark.parametrize(("dtype", "index_type"), [("float32", np.int32), ("float64", np.int64)])
def test_a_sparse_layer_for_every_remainder(dtype, index_type):
    random = np.random.default_rng(0)
    for outputs in WIDTHS:
        x = sparse_rows(random, 2 + outputs % 7, 1 + outputs % 23, dtype, index_type)
        weights = random.normal(size=(x.shape[1] + 1, outputs)).astype(dtype)
        found = SparseDense(Dense(weights[1:], weights[0]), dtype).run(x)
        expected = x.toarray() @ weights[1:] + weights[0]
        np.testing.assert_allclose(found, expected, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("is_sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_weighted_and_penalised_gradient_for_every_remainder(dtype, is_sparse):
    random, alpha = np.random.default_rng(1), 0.7
    for hidden in WIDTHS:
        rows, inputs = 2 + hidden % 11, 1 + hidden % 37
        x, y = sparse_rows(random, rows, inputs, dtype), random.normal(size=(rows, 3))
        weights = random.uniform(0.5, 2, rows)
        architecture = Architecture((inputs, hidden, 3), "tanh", "identity", "float", dtype)
        parameters = architecture.initial(random)
        state = State.of(architecture, "gradient", parameters)
        examples = Examples(x if is_sparse else x.toarray(), y, 3, np.arange(rows), weights)
        conventions = ScikitLearn(alpha, 0.9, 0.999, 1e-8)
        settings = Settings(batch_size=rows, loss="squared", scikit_learn=conventions)
        (loss,) = Trainer(state, examples, settings, 0).train(np.zeros(1))

        first, second = (matrix.astype(float) for matrix in parameters.weights)
        a0 = np.insert(x.toarray(), 0, 1, axis=1)
        a1 = np.insert(np.tanh(a0 @ first), 0, 1, axis=1)
        error, shares = a1 @ second - y, weights[:, None] / weights.sum()
        delta = error * shares
        expected = [a0.T @ (delta @ second[1:].T * (1 - a1[:, 1:] ** 2)), a1.T @ delta]
        expected_loss = (error * delta).sum() / 2 / 3
        for gradient, matrix in zip(expected, (first, second), strict=True):
            gradient[1:] += alpha / weights.sum() * matrix[1:]
            expected_loss += alpha / weights.sum() * (matrix[1:] ** 2).sum() / 2
        tolerance = 300 * float(np.finfo(dtype).eps)
        assert loss == pytest.approx(expected_loss, rel=tolerance)
        assert_same_weights(state.parameters(1).weights, expected, atol=tolerance)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_sparse_training_with_a_penalty_follows_scikit_learn(solver):
    random = np.random.default_rng(2)
    x, y = sparse_rows(random, 45, 21, "float64"), random.normal(size=(45, 2))
    options = {"solver": solver, "alpha": 0.5, "batch_size": 16, "max_iter": 4, "random_state": 0}
    ours, theirs = (
        kind(hidden_layer_sizes=(35, 9), **options).fit(x, y)
        for kind in (MLPRegressor, neural_network.MLPRegressor)
    )
    np.testing.assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=1e-9)
    np.testing.assert_allclose(ours.predict(x), theirs.predict(x), atol=1e-9)


@pytest.mark.parametrize(("height", "width", "channels"), [(5, 7, 1), (4, 4, 3), (2, 33, 2)])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_jitter_moves_an_image_by_a_pixel_at_most_and_stays_in_the_array(
    height, width, channels, dtype
):
    random, columns, down = np.random.default_rng(3), height * width * channels, width * channels
    images, moves = Slot("X", dtype, columns), set()
    allowed = {y * down + x * channels for y in (-1, 0, 1) for x in (-1, 0, 1)}
    for count in 120, 3, 2, 1:
        x = random.integers(0, 256, (count, columns)).astype(dtype)
        order = memory.copied([*random.permutation(count), *[0] * LOOK_AHEAD], np.int64)
        target, fault = memory.allocate(x.shape, np.float32), memory.allocate([1], np.int64)
        source = Source(images, columns, order, None, Jitter(count, down, channels, images.rows))
        images.bind(x, count)
        load_rows(memory.tile_shape(target.dtype), source, target, count, fault)()
        for found, number in zip(target, order.tolist(), strict=False):
            starts = {move: number * columns + move for move in allowed}
            (move,) = (
                move
                for move, start in starts.items()
                if np.array_equal(found, x.ravel()[start : start + columns])
            )
            assert move == 0 or 0 < number < count - 1
            moves.add(move)
    assert moves == allowed


def test_jitter_follows_the_rows_in_use_and_cannot_pass_a_neighbour():
    random = np.random.default_rng(4)
    architecture = Architecture((35, 3), "relu", "softmax", "float", "float32")
    state = State.of(architecture, "sgd", architecture.initial(random))

    def examples(rows):
        return Examples(random.random((rows, 35)), np.zeros(rows, np.int32), 3, np.arange(rows))

    def trainer(strides):
        settings = Settings(batch_size=4, loss="cross-entropy", pixel_strides=strides)
        return Trainer(state, examples(50), settings, 0)

    jittering = trainer((7, 1))
    jittering.use(examples(3))
    assert np.isfinite(jittering.train(np.full(50, 0.01))).all()
    with pytest.raises(ReachError, match="one image at most"):
        trainer((35, 1))
