import numpy as np
import pytest
from scipy.special import softmax

from xornet.training.calibration import calibrate


@pytest.mark.parametrize("classes", [2, 7])
@pytest.mark.parametrize("scale", [0.2, 1, 3])
def test_it_undoes_a_known_distortion(classes, scale):
    random = np.random.default_rng(classes)
    logits = 1.5 * random.normal(size=(40_000, classes)) - 3 * (np.arange(classes) == 1)
    truth = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    distorted = (logits + random.normal(size=classes)) / scale
    calibration = calibrate(distorted, truth)
    chances = softmax(distorted * calibration.scale + calibration.shift, axis=1)
    assert calibration.scale == pytest.approx(scale, rel=0.04)
    assert np.abs(chances - softmax(logits, axis=1)).mean() < 0.005


def test_a_few_rows_that_are_all_right_do_not_make_it_certain():
    assert 1 < calibrate(np.array([[2.0, 0], [0, 2]] * 5), np.array([0, 1] * 5)).scale < 1.5


def test_a_weight_counts_as_copies():
    random = np.random.default_rng(0)
    logits, truth = random.normal(size=(300, 3)), random.integers(3, size=300)
    copies = random.integers(1, 4, 300)
    weighted = calibrate(logits, truth, copies)
    repeated = calibrate(logits.repeat(copies, axis=0), truth.repeat(copies))
    assert np.allclose(weighted.shift, repeated.shift, atol=1e-3)


def test_confident_noise_is_brought_down_to_each_classs_rate():
    random = np.random.default_rng(0)
    logits = np.column_stack([np.zeros(200), random.normal(-12, 20, 200)])
    calibration = calibrate(logits, (np.arange(200) % 4 == 0).astype(int))
    chances = softmax(logits * calibration.scale + calibration.shift, axis=1)[:, 1]
    assert chances.mean() == pytest.approx(0.25, abs=0.03)
