import numpy as np
import pytest
from numpy.testing import assert_allclose

from tfrl.experience.moments import Moments


def test_running_moments_equal_numpys():
    data = np.random.default_rng(0).normal([1e4, 0, 5], [0.1, 1e-3, 0], (90, 3))
    moments = Moments((3,))
    for batch in np.split(data, [1, 2, 30]):
        moments.add(batch)
    assert_allclose(moments.mean, data.mean(axis=0))
    assert_allclose(moments.std, [*data.std(axis=0)[:2], 1], rtol=1e-6)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [([[1, 0, 0], [0, 1, 0], [0, 0, 0]], True), ([[1, 1, 0]], False), ([[0.5, 0, 0]], False)],
)
def test_one_hot_rows_are_known_by_their_moments(rows, expected):
    moments = Moments((3,))
    moments.add(np.array(rows * 3, float))
    assert moments.is_one_hot == expected


def narrowed(column, recent=None):
    moments = Moments((1,))
    moments.add(column[:, None])
    moments.narrow((column if recent is None else recent)[:, None])
    return moments.values()[:, 0]


@pytest.mark.parametrize("share", [0.01, 0.1, 0.9])
@pytest.mark.parametrize("sentinel", [99_999, -1e30])
def test_a_sentinel_leaves_the_other_values_their_scale(share, sentinel):
    rng = np.random.default_rng(0)
    column = np.where(rng.random(2000) < share, sentinel, rng.uniform(1, 3, 2000))
    centre, scale, knee = narrowed(column)
    assert (centre, scale, knee) == pytest.approx((2, 1.3, 2), rel=0.15)


@pytest.mark.parametrize(
    "far", [np.full(100, 5e4), np.random.default_rng(0).uniform(1e3, 1e6, 100)]
)
def test_glitches_among_a_few_whole_numbers_leave_them_their_scale(far):
    whole = np.arange(400.0) % 200
    assert narrowed(np.append(whole, 100 * far))[1] < 300
    assert narrowed(np.append(whole % 3, far[:1]))[1] < 3


@pytest.mark.parametrize(
    "column",
    [
        np.random.default_rng(0).normal(size=512),
        np.arange(512.0) % 100 == 0,
        np.zeros(512),
        np.cos(np.append(np.linspace(-3, 3, 100), np.linspace(-0.01, 0.01, 400))),
    ],
    ids=["normal", "a rare flag", "constant", "mostly at rest"],
)
def test_an_ordinary_feature_keeps_its_mean_and_deviation(column):
    assert_allclose(narrowed(column * 1.0), [column.mean(), column.std() or 1, 10], rtol=1e-6)


def test_a_feature_that_has_settled_is_scaled_by_its_recent_values():
    recent = np.linspace(-1, 1, 512)
    assert narrowed(np.append(recent * 1e4, recent), recent)[1] == pytest.approx(1.3, rel=0.05)
