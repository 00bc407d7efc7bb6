import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tfrl.networks.units import Reach, soft_tail

OUTPUTS = np.linspace(-1, 1, 201, dtype=np.float32)[:, None]


@pytest.mark.parametrize("pivot", [0, -1, 0.6])
def test_an_actor_keeps_its_whole_bounds_however_far_its_reach_narrows(pivot):
    reach = Reach(np.float32([pivot]))
    assert_array_equal(reach.features(reach.amounts(OUTPUTS)), OUTPUTS)
    reach.share.assign([0.01])
    amounts = reach.amounts(OUTPUTS).numpy()[:, 0]
    assert_allclose(amounts[[0, -1]], [-1, 1], atol=1e-4)
    assert (np.diff(amounts) > 0).all()
    assert np.abs(amounts[50:151] - pivot).max() < 0.02
    assert_allclose(reach.features(amounts[90:111, None]), OUTPUTS[90:111], atol=2e-3)


def test_an_input_grows_by_its_logarithm_beyond_the_knee():
    x = np.float32([-1.5, 2, 1 + np.e, -1 - np.e**3])
    assert_allclose(soft_tail(x, 2.0), [-1.5, 2, 3, -5], rtol=1e-6)
