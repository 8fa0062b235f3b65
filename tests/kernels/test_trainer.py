"""A trainer is safe by itself, whatever its caller does."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import joblib
import numpy as np
import pytest
import scipy.sparse
from support import assert_same_weights, blobs

from xornet import DataError, Model, SettingError
from xornet.engine.sparse import SparseDense
from xornet.graph.graph import Scaling
from xornet.graph.layers import Dense
from xornet.kernels.jit.threads import thread_count
from xornet.kernels.rows import LOOK_AHEAD
from xornet.training import trainer as trainer_module
from xornet.training.architecture import Architecture
from xornet.training.examples import Examples
from xornet.training.settings import Settings
from xornet.training.state import State
from xornet.training.trainer import MOST_EPOCHS_AT_ONCE, Trainer

X, Y = blobs(50, 6)
EXAMPLES = Examples(X, Y.astype(np.int32), 3, np.arange(50))
SPARSE = replace(EXAMPLES, x=scipy.sparse.csr_matrix(X))
RATES = np.array([0.01, 0.02, 0.03])


def new_trainer(examples=EXAMPLES, precision="float", hidden=(9, 9), **options):
    architecture = Architecture((6, *hidden, 3), "relu", "softmax", precision, "float32")
    state = State.of(architecture, "adam", architecture.initial(np.random.default_rng(0)))
    return Trainer(state, examples, Settings(batch_size=16, loss="cross-entropy", **options), 0)


def assert_unharmed(trainer, examples=EXAMPLES):
    trainer.use(examples)
    assert trainer.train(RATES).tolist() == new_trainer(examples).train(RATES).tolist()


def with_sparse(**arrays):
    x = SPARSE.x.copy()
    vars(x).update(arrays)
    return replace(SPARSE, x=x)


MISFITS = {
    "wider": replace(EXAMPLES, x=np.ones((50, 600))),
    "narrower": replace(EXAMPLES, x=np.ones((50, 2))),
    "strided": replace(EXAMPLES, x=np.asfortranarray(X)),
    "fewer rows": replace(EXAMPLES, x=X[:49]),
    "fewer targets": replace(EXAMPLES, y=EXAMPLES.y[:49]),
    "narrower targets": replace(EXAMPLES, y=np.ones((50, 2))),
    "more outputs": replace(EXAMPLES, outputs=400),
    "class too high": replace(EXAMPLES, y=EXAMPLES.y + 1),
    "class below 0": replace(EXAMPLES, y=EXAMPLES.y - 1),
    "fewer weights": replace(EXAMPLES, weights=np.ones(49)),
    "row too high": replace(EXAMPLES, rows=np.arange(51)),
    "row below 0": replace(EXAMPLES, rows=np.arange(-1, 49)),
    "sparse and wider": replace(SPARSE, x=scipy.sparse.csr_matrix(np.ones((50, 600)))),
    "by columns": replace(SPARSE, x=SPARSE.x.tocsc()),
    "column too high": with_sparse(indices=SPARSE.x.indices + 1),
    "column below 0": with_sparse(indices=SPARSE.x.indices - 1),
    "fewer columns": with_sparse(indices=SPARSE.x.indices[:-1]),
    "fewer values": with_sparse(data=SPARSE.x.data[:-1]),
    "fewer row starts": with_sparse(indptr=SPARSE.x.indptr[:-1]),
    "row start below 0": with_sparse(indptr=SPARSE.x.indptr - 1),
}


@pytest.mark.parametrize("name", MISFITS)
def test_examples_that_do_not_fit_are_refused_and_do_no_harm(name):
    bad = MISFITS[name]
    good = EXAMPLES if isinstance(bad.x, np.ndarray) else SPARSE
    with pytest.raises(DataError):
        new_trainer(bad).train(RATES)
    trainer = new_trainer(good)
    trainer.assess(good, good.rows)
    with pytest.raises(DataError):
        trainer.assess(bad, bad.rows)
    with pytest.raises(DataError):
        trainer.use(bad)
        trainer.train(RATES)
    assert_unharmed(trainer, good)
    if good is SPARSE:
        with pytest.raises(DataError):
            SparseDense(Dense(np.ones((6, 2))), np.float64).run(bad.x)


def test_training_keeps_to_the_types_that_it_was_set_up_for():
    wide_indices = with_sparse(indptr=SPARSE.x.indptr.astype(np.int64))
    for first, other in (
        (EXAMPLES, replace(EXAMPLES, x=X.astype(np.float32))),
        (EXAMPLES, replace(EXAMPLES, rows=np.arange(0))),
        (EXAMPLES, SPARSE),
        (replace(EXAMPLES, weights=np.ones(50)), EXAMPLES),
        (SPARSE, wide_indices),
    ):
        with pytest.raises(DataError):
            new_trainer(first).use(other)
    with pytest.raises(DataError, match="dense"):
        new_trainer(SPARSE).assess(EXAMPLES, EXAMPLES.rows)


def test_each_kind_of_examples_is_assessed_in_its_own_way():
    trainer, weights = new_trainer(), np.arange(50.0)
    plain = trainer.assess(EXAMPLES, EXAMPLES.rows)
    losses = -np.log(plain.outputs[np.arange(50), Y])
    weighted = trainer.assess(replace(EXAMPLES, weights=weights), EXAMPLES.rows)
    assert weighted.loss == pytest.approx((losses * weights).mean(), rel=1e-5)
    for same in (
        replace(EXAMPLES, x=X * 2, x_scaling=Scaling(np.zeros(1), np.full(1, 0.5))),
        replace(EXAMPLES, y=np.eye(3)[Y]),
        with_sparse(indices=SPARSE.x.indices.astype(np.int64)),
        SPARSE,
    ):
        assert trainer.assess(same, same.rows).loss == pytest.approx(losses.mean(), rel=1e-5)
    assert_unharmed(trainer)


def test_orders_and_rates_are_checked():
    trainer = new_trainer()
    orders = np.pad(np.tile(np.arange(50), (3, 1)), ((0, 0), (0, LOOK_AHEAD)))
    for bad in orders[:2], orders + 1, orders - 1, orders[:, : LOOK_AHEAD - 1]:
        with pytest.raises(DataError):
            trainer.train(RATES, orders=bad)
    with pytest.raises(SettingError, match="at once"):
        trainer.train(np.zeros(MOST_EPOCHS_AT_ONCE + 1))
    found = trainer.train(RATES, orders=np.asfortranarray(orders, np.int32))
    assert found.tolist() == new_trainer(shuffle=False).train(RATES).tolist()
    assert len(trainer.train(np.zeros(MOST_EPOCHS_AT_ONCE))) == MOST_EPOCHS_AT_ONCE


def test_a_value_that_is_too_large_does_no_lasting_harm():
    trainer = new_trainer()
    with pytest.raises(DataError, match="too large"):
        trainer.assess(replace(EXAMPLES, x=X * 1e300), EXAMPLES.rows)
    assert_unharmed(trainer)


def test_an_infinite_loss_leaves_no_row_without_outputs():
    trainer, y = new_trainer(), np.eye(3)[Y]
    y[0] = 3e38
    loss, outputs = trainer.assess(replace(EXAMPLES, y=y), EXAMPLES.rows)
    assert loss == np.inf
    np.testing.assert_array_equal(outputs, trainer.assess(EXAMPLES, EXAMPLES.rows).outputs)


def test_unaligned_and_read_only_arrays_are_read_where_they_lie(walled):
    def awkward(array):
        data = walled(np.frombuffer(b"\0" + array.tobytes() + b"\0", np.uint8))
        result = data[1:-1].view(array.dtype).reshape(array.shape)
        result.flags.writeable = False
        assert not result.flags.aligned
        return result

    examples = Examples(awkward(X), awkward(EXAMPLES.y), 3, awkward(EXAMPLES.rows))
    trainer = new_trainer(examples)
    assert trainer.train(RATES).tolist() == new_trainer().train(RATES).tolist()
    model = Model(trainer.state.architecture.graph(trainer.state.parameters()))
    np.testing.assert_array_equal(model.run(examples.x), model.run(X))


@pytest.fixture
def a_batch_at_a_time(monkeypatch):
    monkeypatch.setattr(trainer_module, "_SLICE_COST", 0)


@pytest.mark.usefixtures("a_batch_at_a_time")
@pytest.mark.parametrize("precision", ["float", "xnor"])
def test_a_watcher_may_call_the_trainer_from_any_thread(precision):
    trainer, alone = (new_trainer(precision=precision, dropout=0.2) for _ in range(2))
    few, seen = Examples(X[:3].copy(), EXAMPLES.y[:3], 3, np.arange(3)), []

    def watch(done):
        seen.append(done)
        trainer.use(few)
        trainer.assess(few, few.rows)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(trainer.calibrate).result()

    assert trainer.train(RATES, watch).tolist() == alone.train(RATES).tolist()
    assert seen == [epoch + share for epoch in range(3) for share in (0.32, 0.64, 0.96, 1)]
    assert_same_weights(trainer.state.parameters().weights, alone.state.parameters().weights)


@pytest.mark.usefixtures("a_batch_at_a_time")
def test_threads_that_share_a_trainer_each_get_their_own_results():
    trainer = new_trainer(shuffle=False)

    def work(rows):
        examples = Examples(X[:rows].copy(), EXAMPLES.y[:rows].copy(), 3, np.arange(rows))
        orders = np.pad(np.arange(rows), (0, LOOK_AHEAD))
        losses = trainer.train(np.zeros(1 + rows % 3), orders=orders)
        return losses.tolist(), trainer.assess(examples, examples.rows).outputs.tolist()

    sizes = [*range(1, 51)] * 4
    expected = list(map(work, sizes))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, sizes)) == expected


def test_only_large_work_counts_the_cpus_and_it_keeps_to_the_quota(monkeypatch):
    asked = []
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(joblib, "cpu_count", lambda: asked.append(1) or 3)
    new_trainer().train(RATES)
    assert not asked
    large = new_trainer(hidden=(300, 300))
    large.train(RATES)
    large.train(RATES)
    assert len(asked) == 1
    assert (thread_count(None), thread_count(5)) == (3, 5)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert thread_count(None) == 2
