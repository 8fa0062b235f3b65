import copy
import multiprocessing
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import XOR_X, XOR_Y, assert_same_weights, blobs

from xornet import DataError, NeuralNetwork, SettingError

X, Y = blobs()


def small(**options):
    return NeuralNetwork([4, 8, 3], "relu", **{"seed": 0, **options})


def test_hand_set_step_gates_make_xor():
    net = NeuralNetwork([2, 2, 1], "step")
    net.weights = [[[-0.5, 1.5], [1, -1], [1, -1]], [-1.5, 1, 1]]
    assert net.predict(XOR_X).tolist() == [[0], [1], [1], [0]]
    assert net.predict([0, 1]).tolist() == [[1]]
    with pytest.raises(SettingError, match="no gradient"):
        net.fit(XOR_X, XOR_Y)


def test_edits_in_place_take_effect_and_leave_earlier_models_alone():
    net = NeuralNetwork([1, 1], "identity")
    net.weights[0] = [[1], [2]]
    model = net.model
    assert net.predict([3]).item() == 7
    net.weights = net.weights
    matrix = net.weights[0]
    for bias in 10, 20:
        matrix[0] = bias
        assert net.predict([3]).item() == bias + 6
    assert model.run([3]).item() == 7


def test_weights_taken_before_a_fit_restore_the_network():
    net = small(output="softmax")
    before, outputs = net.weights, net.predict(X)
    assert not np.allclose(net.fit(X, Y, epochs=2).predict(X), outputs)
    net.weights = before
    np.testing.assert_array_equal(net.predict(X), outputs)


@pytest.mark.parametrize("precision", ["float", "binary-weight", "xnor"])
def test_one_seed_gives_one_result(precision):
    first, again, other = (
        small(seed=seed, precision=precision).fit(X, Y, epochs=3, dropout=0.1).weights
        for seed in (1, 1, 2)
    )
    assert_same_weights(first, again)
    assert not np.array_equal(first[0], other[0])


def test_each_shuffled_epoch_sees_every_row_once():
    net = small(dtype="float64", output="softmax")
    loss, _ = net.gradients(X, Y)
    np.testing.assert_allclose(
        net.fit(X, Y, epochs=4, batch_size=7, learning_rate=0).history.loss, loss
    )


def test_sample_weights_act_as_repeated_rows():
    counts = np.arange(len(X)) % 3
    options = {"epochs": 5, "batch_size": 1000}
    weighted = small(dtype="float64").fit(X, Y, sample_weight=counts, **options)
    repeated = small(dtype="float64").fit(X.repeat(counts, 0), Y.repeat(counts), **options)
    assert_same_weights(weighted.weights, repeated.weights, atol=1e-10)


@pytest.mark.parametrize(
    ("schedule", "shares"),
    [
        ("constant", [1, 1, 1, 1]),
        ("linear", [1, 0.75, 0.5, 0.25]),
        ("cosine", [1, 0.8535534, 0.5, 0.1464466]),
        ("exponential", [1, 0.3162278, 0.1, 0.0316228]),
        (lambda epoch: 1 / (epoch + 1), [1, 1 / 2, 1 / 3, 1 / 4]),
    ],
)
def test_schedules_scale_each_epochs_rate(schedule, shares):
    net = NeuralNetwork([1, 1], output="identity", dtype="float64")
    net.weights = [[[1], [0]]]
    net.fit([[0]], [0], epochs=4, optimizer="sgd", learning_rate=0.5, schedule=schedule)
    assert net.weights[0][0, 0] == pytest.approx(np.prod(1 - 0.5 * np.array(shares)))


@pytest.mark.parametrize("option", ["dropout", "input_dropout"])
def test_dropout_drops_its_share_scales_the_rest_and_masks_the_gradient(option):
    width = 4000
    sizes = [1, width, 1] if option == "dropout" else [width, 1]
    net = NeuralNetwork(sizes, "identity", output="identity", seed=0, dtype="float64")
    net.weights = [np.ones((2, width)) * [[0], [1]], np.zeros((width + 1, 1))][-len(sizes) + 1 :]
    net.weights[-1][1:] = start = 1e-9
    net.fit(
        np.ones((1, sizes[0])), [1], epochs=1, optimizer="sgd", learning_rate=1, **{option: 0.25}
    )
    change = net.weights[-1][1:, 0] - start
    assert (change == 0).mean() == pytest.approx(0.25, abs=0.03)
    np.testing.assert_allclose(change[change != 0], 1 / 0.75, rtol=1e-4)
    if option == "dropout":
        np.testing.assert_array_equal(net.weights[0][0] == 0, change == 0)


@pytest.mark.parametrize("precision", ["float", "xnor"])
def test_early_stopping_keeps_the_best_epoch(precision):
    noise = np.random.default_rng(0).integers(0, 3, len(X))
    net = NeuralNetwork([4, 64, 64, 3], "relu", precision=precision, seed=0)
    history = net.fit(
        X[:100], noise[:100], epochs=500, validation=(X[100:], noise[100:]), patience=5
    ).history
    assert len(history.loss) == len(history.validation_loss) == history.best_epoch + 6 < 500
    kept = -np.log(net.predict(X[100:])[np.arange(100), noise[100:]]).mean()
    assert kept == pytest.approx(min(history.validation_loss), rel=1e-3)


@pytest.mark.filterwarnings("ignore::xornet.LearningWarning")
@pytest.mark.parametrize("epochs", [None, 30])
def test_a_validation_share_is_held_out(epochs):
    # Each row has an input of its own, whose weights change only if that row is trained on.
    x, y = np.eye(50), np.arange(50) % 3
    net = NeuralNetwork([50, 3], seed=0)
    before = net.weights[0][1:]
    history = net.fit(x, y, epochs=epochs, validation=0.2).history
    is_held_out = (net.weights[0][1:] == before).all(axis=1)
    assert is_held_out.sum() == 10
    losses = -np.log(net.predict(x)[np.arange(50), y])
    assert min(history.validation_loss) == pytest.approx(losses[is_held_out].mean(), rel=1e-4)


@pytest.mark.filterwarnings("ignore::xornet.LearningWarning")
@pytest.mark.parametrize("precision", ["float", "binary-weight", "xnor"])
@pytest.mark.parametrize(
    ("x", "y", "options"),
    [
        (X, Y, {"epochs": 9, "validation": 0.2, "dropout": 0.2}),
        (X * 50 + 900, X[:, :3] * 300 - 5000, {}),
    ],
    ids=["classes", "scaled"],
)
def test_progress_sees_the_present_network_and_leaves_training_alone(x, y, options, precision):
    def make():
        return NeuralNetwork([4, 40, 40, 3], "relu", precision=precision, seed=0)

    net, seen = make(), []

    def look(progress):
        if len(seen) < 2:
            twins = copy.deepcopy(net), pickle.loads(pickle.dumps(net))
            outputs = [net.predict(x), net.model.run(x), *(twin.predict(x) for twin in twins)]
            seen.append((outputs, copy.deepcopy(net.weights), net.output))
            twins[0].fit(x, y, epochs=1)
            net.weights[0][:] = 0

    net.fit(x, y, progress=look, **options)
    unwatched = make().fit(x, y, **options)
    assert_same_weights(net.weights, unwatched.weights)
    assert net.history.loss == unwatched.history.loss

    def interrupt(progress):
        raise KeyboardInterrupt

    stopped = make()
    with pytest.raises(KeyboardInterrupt):
        stopped.fit(x, y, progress=interrupt, **options)
    (outputs, weights, output), (later_outputs, *_) = seen
    assert output == net.output != "relu"
    assert_same_weights(weights, stopped.weights)
    assert_same_weights(outputs, [stopped.predict(x)] * 4)
    assert not np.array_equal(later_outputs[0], outputs[0])


def test_another_thread_predicts_without_waiting_for_a_fit():
    net, seen = small(), []

    def look(progress):
        seen.append(pool.submit(net.predict, X).result(timeout=60))

    with ThreadPoolExecutor(1) as pool:
        net.fit(X, Y, epochs=5, progress=look)
    np.testing.assert_array_equal(seen[-1], net.predict(X))


@pytest.mark.parametrize(
    "change", [lambda net: net.fit(X, Y), lambda net: setattr(net, "weights", net.weights)]
)
def test_a_change_from_inside_progress_is_refused_and_not_lost_silently(change):
    net = small()
    with pytest.raises(SettingError, match="inside its own fit"):
        net.fit(X, Y, epochs=1, progress=lambda _: change(net))
    assert_same_weights(net.fit(X, Y, epochs=1).weights, small().fit(X, Y, epochs=1).weights)


def test_ctrl_c_keeps_what_was_learned():
    def interrupt(progress):
        raise KeyboardInterrupt

    net = small()
    with pytest.raises(KeyboardInterrupt):
        net.fit(X, Y, epochs=10**9, progress=interrupt)
    assert (net.model.predict(X) == Y).mean() > 0.95


def test_a_long_run_leaves_no_denormals_and_restores_the_float_mode():
    net = NeuralNetwork([2, 8, 1], "relu", seed=0).fit(
        XOR_X, XOR_Y, epochs=200_000, weight_decay=1e-3
    )
    state = np.abs(net._state._vectors)
    from xornet.kernels.jit.target import TARGET

    assert not TARGET.is_x86 or not ((state > 0) & (state < np.finfo(np.float32).tiny)).any()
    assert np.float32(1e-38) / np.float32(100) > 0


def test_a_batch_may_lack_a_class():
    net = small().fit(X, Y, epochs=20).fit(X[Y == 0], Y[Y == 0], epochs=1, learning_rate=1e-4)
    assert (net.model.predict(X) == Y).mean() > 0.95


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_predicts_the_same_and_trains_apart(clone):
    net = small().fit(X, Y, epochs=2)
    outputs, twin = net.predict(X), clone(net)
    np.testing.assert_array_equal(twin.predict(X), outputs)
    twin.fit(X, Y, epochs=2)
    np.testing.assert_array_equal(net.predict(X), outputs)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        lambda x: x.astype(">f8"),
        lambda x: np.repeat(x, 2, 1)[:, ::2],
    ],
)
def test_the_layout_of_the_data_does_not_matter(form):
    assert_same_weights(
        small().fit(form(X), Y, epochs=1).weights, small().fit(X, Y, epochs=1).weights
    )


@pytest.mark.parametrize(
    ("x", "y", "options", "cause"),
    [
        (X[:, :3], Y, {}, r"\(3,\).*\(4,\)"),
        (X, Y[:5], {}, "200 rows"),
        (X[:0], Y[:0], {}, "0 rows"),
        (np.where(np.arange(200)[:, None] == 6, np.nan, X), Y, {}, "Row 7 of X"),
        (X * 1e200, Y, {"epochs": 1}, "too large"),
        (X, Y + 1, {}, "from 0 to 2; row 3 has 3"),
        (X, Y - 0.5, {}, "class numbers"),
        (X, Y.astype(str), {}, "not text"),
        (X, X[:, :2], {}, "2 columns"),
        ([[1, 2, 3, 4], [1]], [0, 1], {}, "rectangular"),
        (X, Y, {"sample_weight": -np.ones(200)}, "negative"),
        (X, Y, {"epochs": 1.5}, "epochs"),
        (X, Y, {"batch_size": 0}, "batch_size"),
        (X, Y, {"optimizer": "adan"}, "adam"),
        (X, Y, {"dropout": 1}, "dropout"),
        (X, Y, {"learning_rate": float("nan")}, "learning_rate"),
        (X, Y, {"patience": 3}, "validation"),
        (X, Y, {"validation": 5}, "validation"),
        (X, Y, {"schedule": "cosine"}, "needs epochs"),
        (X, Y, {"threads": 0}, "threads"),
        (X, X[:, :3], {"loss": "cross-entropy"}, "identity"),
    ],
)
def test_a_bad_fit_names_its_cause_and_changes_nothing(x, y, options, cause):
    net = small()
    with pytest.raises((DataError, SettingError), match=cause):
        net.fit(x, y, **options)
    assert_same_weights(net.weights, small().weights)
    assert net.output == "relu"


@pytest.mark.parametrize(
    "arguments",
    [{"layers": [2]}, {"layers": [2, 0]}, {"layers": 3}, {"layers": [10**6] * 2}, {"activation": "swish"},
     {"precision": "int9"}, {"output": "softmax"}, {"seed": -1}, {"dtype": np.int32}],
)  # fmt: skip
def test_a_bad_network_is_refused(arguments):
    with pytest.raises(SettingError):
        NeuralNetwork(**{"layers": [2, 1], **arguments})


def test_targets_out_of_the_outputs_reach_are_refused():
    with pytest.raises(DataError, match="sigmoid output cannot"):
        NeuralNetwork([2, 2, 1], output="sigmoid").fit(XOR_X, 2 * XOR_Y - 1)


def test_weights_of_the_wrong_shape_are_refused():
    net = NeuralNetwork([2, 1])
    with pytest.raises(DataError, match=r"\(3, 1\), with the bias row first"):
        net.weights = [np.ones((2, 1))]
    net.weights[0][0] = np.nan
    with pytest.raises(DataError, match="missing or infinite"):
        net.predict(XOR_X)


def test_a_data_frames_columns_are_known_by_name():
    import pandas as pd

    x, y = blobs()
    frame = pd.DataFrame(x, columns=[*"abcd"])
    turned, net = frame[[*"dbca"]], NeuralNetwork([4, 8, 3], seed=0).fit(frame, y, epochs=30)
    np.testing.assert_array_equal(net.fit(turned, y, epochs=1).predict(turned), net.predict(x))
    np.testing.assert_array_equal(net.model.predict(turned), y)
    np.testing.assert_array_equal(net.model.predict(pd.DataFrame(x)), y)
    assert net.fit(frame, y, epochs=1, validation=(turned, y)).history.validation_error == [0]


def test_inputs_that_repeat_in_a_cycle_are_scaled_by_all_their_values():
    index = np.arange(4 * 16_384)
    x = np.column_stack([index % 4 * 1000.0, index % 7])
    y = np.sin(x[:, :1] / 1000)
    assert np.abs(NeuralNetwork([2, 8, 1], seed=0).fit(x, y).predict(x[:28]) - y[:28]).max() < 0.05


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork here.")
@pytest.mark.filterwarnings("ignore")
def test_a_child_forked_during_another_threads_fit_can_fit():
    net, x, y = NeuralNetwork([1, 2, 1], seed=0), [[0], [1]], [0, 1]
    is_inside, may_end = threading.Event(), threading.Event()

    def wait(*_):
        is_inside.set()
        may_end.wait()

    thread = threading.Thread(target=lambda: net.fit(x, y, epochs=2, progress=wait))
    thread.start()
    is_inside.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: net.fit(x, y, epochs=1))
    child.start()
    child.join(60)
    child.kill()
    may_end.set()
    thread.join()
    assert child.exitcode == 0
