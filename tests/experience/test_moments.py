import numpy as np
from numpy.testing import assert_allclose

from tfrl.experience.moments import Moments


def test_running_moments_equal_numpys():
    data = np.random.default_rng(0).normal([1e4, 0, 5], [0.1, 1e-3, 0], (90, 3))
    moments = Moments((3,))
    for batch in np.split(data, [1, 2, 30]):
        moments.add(batch)
    assert_allclose(moments.mean, data.mean(axis=0))
    assert_allclose(moments.std, [*data.std(axis=0)[:2], 1], rtol=1e-6)
