"""Public calls in a random order, with bad arguments and a second thread mixed in.

A walk keeps a subject, which gets every call, and a shadow, which gets only the good ones, from one
thread, and is never copied. The two must stay equal. Walks run in a child process, so that a crash
is a failure, and go on after a broken rule, so that one does not hide a crash. To run more of them:

    python tests/test_stateful.py refusals,threads FIRST_SEED WALKS
"""

import copy
import itertools
import pickle
import sys
import threading
import traceback
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from support import python

from xornet import MLPClassifier, MLPRegressor, NeuralNetwork

STEPS = 40
FUNCTIONS = {
    "identity": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "logistic": expit,
    "softmax": lambda z: softmax(z, axis=1),
}
COPIERS = [copy.copy, copy.deepcopy, lambda subject: pickle.loads(pickle.dumps(subject))]


@pytest.mark.parametrize(
    ("hazards", "first_seed"), [("refusals", 0), ("threads", 100), ("refusals,threads", 200)]
)
def test_random_calls_keep_every_rule(hazards, first_seed):
    result = python("-X", "faulthandler", __file__, hazards, first_seed, 24)
    stacks = result.stderr.partition("Extension modules")[0]
    assert result.returncode >= 0, f"Crashed with signal {-result.returncode}: {stacks}"
    assert result.returncode == 0, result.stdout[:6000] + stacks


def forward(x, coefs, intercepts, activation, output):
    for index, (matrix, bias) in enumerate(zip(coefs, intercepts, strict=True), 1):
        x = FUNCTIONS[output if index == len(coefs) else activation](
            x @ matrix.astype(float) + bias
        )
    return x


def is_close(first, second):
    if np.shape(first) != np.shape(second):
        return False
    if np.asarray(first).dtype.kind != "f":
        return np.array_equal(first, second)
    return np.allclose(first, second, rtol=1e-4, atol=1e-4)


def flat(arrays):
    return np.concatenate([array.ravel() for array in arrays])


class Walk:
    """The steps that every kind of subject takes. A call is a function of the subject."""

    def __init__(self, random, make):
        self.random, self.subject, self.shadow = random, make(), make()

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def rows(self, count, width):
        return self.random.normal(size=(count, width)).astype(self.pick(np.float32, np.float64))

    def on_both(self, call):
        call(self.shadow)
        call(self.subject)

    def train(self):
        self.on_both(self.training_call())

    def predict(self):
        x = self.rows(self.pick(1, 3, 300), self.width)
        assert is_close(self.outputs(self.subject, x), self.reference(self.shadow, x))

    def replace_by_copy(self):
        original, self.subject = self.subject, self.pick(*COPIERS)(self.subject)
        self.spoil(original)

    def compare(self):
        np.testing.assert_equal(self.facts(self.subject), self.facts(self.shadow))

    def refuse(self):
        call, x = self.bad_call()
        with pytest.raises(ValueError):
            call(self.subject)
        if x.shape[1] != self.width:
            with pytest.raises(ValueError):
                self.subject.predict(x)
        self.compare()

    def read_during_training(self):
        """Whatever the second thread sees must be the state between two of the calls."""
        calls = [self.training_call(keeps_width=True) for _ in range(8)]
        x = self.rows(self.pick(1, 200), self.width)
        readers = [
            lambda subject: self.outputs(subject, x),
            lambda subject: subject.predict(x),
            lambda subject: flat(self.matrices(subject)),
            *(
                lambda subject, copier=copier: self.outputs(copier(subject), x)
                for copier in COPIERS
            ),
        ]
        readers = [readers[0], self.pick(*readers)]
        whole = [[read(self.shadow)] for read in readers]
        for call in calls:
            call(self.shadow)
            for states, read in zip(whole, readers, strict=True):
                states.append(read(self.shadow))
        is_done = threading.Event()

        def watch():
            for states, read in itertools.cycle(zip(whole, readers, strict=True)):
                seen = read(self.subject)
                assert any(is_close(seen, state) for state in states)
                if is_done.is_set():
                    return

        with ThreadPoolExecutor(1) as pool:
            watching = pool.submit(watch)
            try:
                for call in calls:
                    call(self.subject)
            finally:
                is_done.set()
            watching.result()

    def train_from_two_threads(self):
        """The calls are all the same, so their order does not matter."""
        call = self.training_call(keeps_width=True)
        for _ in range(6):
            call(self.shadow)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(call, [self.subject] * 6))
        self.compare()


class EstimatorWalk(Walk):
    def __init__(self, random, kind):
        seed, has_generator = int(random.integers(1000)), random.random() < 0.5
        super().__init__(
            random,
            lambda: kind(
                hidden_layer_sizes=(12,),
                max_iter=3,
                random_state=np.random.RandomState(seed) if has_generator else seed,
            ),
        )
        self.is_classifier, self.width = kind is MLPClassifier, None
        self.task = self.pick_task()
        self.steps = [self.train, self.train, self.predict, self.set_params, self.edit]

    def pick_task(self):
        """The labels, or the number of target columns."""
        if self.is_classifier:
            return self.pick(np.array([3, 7]), np.array(["a", "b", "c"]), np.arange(3) + 10, 3)
        return self.pick(1, 3)

    def targets(self, count, task):
        if isinstance(task, np.ndarray):
            return task[np.arange(count) % len(task)]
        values = self.random.normal(size=(count, task))
        if self.is_classifier:
            return (values > 0).astype(int)
        return values[:, 0] if task == 1 else values

    def rows(self, count, width):
        x = super().rows(count, width)
        return sparse.csr_array(x * (x > -0.5)) if self.random.random() < 0.25 else x

    def call(self, method, x, y, task, **options):
        if method == "partial_fit" and self.is_classifier:
            options.setdefault("classes", task if isinstance(task, np.ndarray) else range(task))
        return lambda mlp: getattr(mlp, method)(x, y, **options)

    def training_call(self, keeps_width=False):
        method = self.pick("fit", "partial_fit", "partial_fit")
        if self.width is None or (method == "fit" and not self.shadow.warm_start):
            self.task = self.pick_task()
            self.width = self.width if keeps_width else self.pick(2, 5, 40)
        count = self.pick(1, 30, 3000) if method == "partial_fit" else self.pick(30, 500)
        x, y = self.rows(count, self.width), self.targets(count, self.task)
        weights = self.pick(None, None, self.random.uniform(0.5, 2, count))
        return self.call(method, x, y, self.task, sample_weight=weights)

    def bad_call(self):
        """A call that is refused, early or late, and its rows."""
        method, width = self.pick("fit", "partial_fit"), self.width or 5
        task = self.task
        if method == "fit":
            width, task = self.pick(width, 1, 60), self.pick(task, self.pick_task())
        x, y = self.random.normal(size=(30, width)), self.targets(30, task)
        fault = self.pick("weights", "wide", "length", "missing", "parameter", "diverges")
        if fault == "wide":
            x = sparse.csr_array((np.ones(30), (range(30), [10**9 - 1] * 30)), shape=(30, 10**9))
        if fault in ("weights", "wide"):
            return self.call(method, x, y, task, sample_weight=np.ones(29)), x
        if fault == "length":
            return self.call(method, x, y[1:], task), x
        if fault == "missing":
            x[-1, -1] = np.nan
            return self.call(method, x, y, task), x
        name, value = self.pick(("alpha", -1), ("solver", "newton"), ("threads", 0))
        if fault == "diverges":
            name, value = "alpha", 1e300

        def with_bad_parameter(mlp):
            good = mlp.get_params()[name]
            try:
                self.call(method, x, y, task, sample_weight=1e-30)(mlp.set_params(**{name: value}))
            finally:
                mlp.set_params(**{name: good})

        return with_bad_parameter, x

    def set_params(self):
        options = self.pick(
            {"solver": self.pick("adam", "sgd")},
            {"learning_rate": self.pick("constant", "invscaling")},
            {"warm_start": self.pick(True, False)},
            {"alpha": self.pick(1e-4, 0.1)},
            {"batch_size": self.pick("auto", 16)},
            {"hidden_layer_sizes": self.pick((12,), (9, 12))},
        )
        self.on_both(lambda mlp: mlp.set_params(**options))

    def edit(self):
        def in_place(mlp):
            mlp.coefs_[0][-1] *= 0.5

        def assign(mlp):
            mlp.intercepts_ = [bias + 0.125 for bias in mlp.intercepts_]

        self.on_both(self.pick(in_place, assign))

    def spoil(self, mlp):
        mlp.coefs_[0][:] = 0
        mlp.loss_curve_.append(0)
        mlp.predict(np.zeros((1, self.width)))

    def matrices(self, mlp):
        return mlp.coefs_

    def outputs(self, mlp, x):
        return mlp.predict_proba(x) if self.is_classifier else mlp.predict(x)

    def reference(self, mlp, x):
        outputs = forward(x, mlp.coefs_, mlp.intercepts_, mlp.activation, mlp.out_activation_)
        if outputs.shape[1] > 1:
            return outputs
        return np.hstack([1 - outputs, outputs]) if self.is_classifier else outputs[:, 0]

    def facts(self, mlp):
        names = [name for name in dir(mlp) if name[0] != "_" and name[-1] == "_"]
        return {name: getattr(mlp, name) for name in names if name != "model_"}


class NetworkWalk(Walk):
    def __init__(self, random):
        self.random = random
        self.width, dtype = self.pick(2, 5, 40), self.pick("float32", "float64")
        layers, seed = [self.width, 12, 3], int(random.integers(1000))
        super().__init__(random, lambda: NeuralNetwork(layers, "relu", seed=seed, dtype=dtype))
        self.has_classes = self.pick(True, False)
        self.steps = [self.train, self.train, self.predict, self.edit, self.look_from_progress]

    def data(self, count):
        y = np.arange(count) % 3 if self.has_classes else self.random.normal(size=(count, 3))
        return self.rows(count, self.width), y

    def training_call(self, keeps_width=True):
        x, y = self.data(self.pick(30, 500))
        options = {
            "epochs": self.pick(1, 3),
            "optimizer": self.pick("adam", "adam", "nesterov"),
            "learning_rate": 0.002,
            "dropout": self.pick(0.0, 0.2),
            "validation": self.pick(None, 0.2),
        }
        return lambda net, **more: net.fit(x, y, **options, **more)

    def look_from_progress(self):
        call, x, matches = self.training_call(), self.rows(3, self.width), []

        def look(_):
            twin = self.pick(*COPIERS)(self.subject)
            matches.append(is_close(self.subject.predict(x), self.reference(twin, x)))

        call(self.shadow)
        call(self.subject, progress=look)
        assert matches and all(matches)

    def bad_call(self):
        x, y = self.data(30)

        def fail(_):
            raise ValueError

        x, y, options = self.pick(
            (self.rows(30, self.width + 1), y, {}),
            (x, y[1:], {}),
            (x, y, {"sample_weight": np.ones(29)}),
            (x, y, {"validation": 0.2, "threads": 0}),
            (x, y, {"schedule": lambda epoch: -1}),
            (x, y, {"progress": fail}),
            (x, y, {"learning_rate": 1e30}),
        )
        return lambda net: net.fit(x, y, epochs=3, **options), x

    def edit(self):
        def in_place(net):
            net.weights[0][-1] *= 0.5

        def assign(net):
            net.weights = [matrix * 0.75 for matrix in net.weights]

        self.on_both(self.pick(in_place, assign))

    def spoil(self, net):
        net.weights[0][:] = 0
        net.fit(*self.data(30), epochs=1)

    def matrices(self, net):
        return net.weights

    def outputs(self, net, x):
        return net.predict(x)

    def reference(self, net, x):
        coefs, intercepts = zip(*((matrix[1:], matrix[0]) for matrix in net.weights), strict=True)
        return forward(x, coefs, intercepts, net.activation, net.output)

    def facts(self, net):
        return net.weights, net.output, net.history.loss, net.history.validation_loss


def main(hazards, first_seed, walks):
    warnings.simplefilter("ignore")
    # Threads change over in the middle of calls, which take only microseconds.
    sys.setswitchinterval(1e-5)
    broken = Counter()

    def attempt(seed, step):
        try:
            step()
        except (Exception, pytest.fail.Exception):
            broken[seed] += 1
            if broken[seed] == 1:
                sys.stdout.write(f"Seed {seed}: {traceback.format_exc()}\n")
                sys.stdout.flush()

    for seed in range(first_seed, first_seed + walks):
        random, kind = np.random.default_rng(seed), (MLPClassifier, MLPRegressor, None)[seed % 3]
        walk = EstimatorWalk(random, kind) if kind else NetworkWalk(random)
        steps = [*walk.steps, walk.replace_by_copy, walk.compare]
        if "refusals" in hazards:
            steps += [walk.refuse] * 3
        if "threads" in hazards:
            steps += [walk.read_during_training, walk.train_from_two_threads]
        order = [walk.pick(*steps) for _ in range(STEPS)]
        first = [walk.refuse] if "refusals" in hazards and random.random() < 0.5 else []
        for step in *first, walk.train, *order, walk.compare:
            attempt(seed, step)
    return bool(broken)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1].split(","), int(sys.argv[2]), int(sys.argv[3])))
