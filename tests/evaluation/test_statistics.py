import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrl.evaluation.statistics import Tails, interval


def test_two_values_get_the_interval_of_student():
    assert interval([1, 100]) == pytest.approx(50.5 + 12.7062 * 49.5 * np.array([-1, 1]), 1e-5)


def test_one_success_in_a_hundred_gets_the_upper_end_of_clopper_and_pearson():
    assert interval([1] + [0] * 99)[1] == pytest.approx(0.05446, abs=1e-5)


def test_ties_leave_room_for_a_loss_that_is_known_to_happen():
    chance = 1 - 0.025 ** (1 / 10)  # With which ten draws could all have missed it.
    assert interval([5] * 10, loss=100) == pytest.approx((5 - 100 * chance, 5))


@given(st.lists(st.integers(-1000, 1000), min_size=2, max_size=30), st.floats(0.01, 1e6))
def test_an_interval_holds_the_mean_and_follows_the_unit(values, unit):
    low, high = interval(values, loss=3)
    assert low <= np.mean(values) <= high
    scaled = interval(np.multiply(values, unit), loss=3 * unit)
    assert np.divide(scaled, unit) == pytest.approx((low, high), abs=1e-6 * (1 + high - low))


def test_a_common_loss_does_not_hide_a_rare_one_beneath_it():
    tails = Tails(np.array([-1e6] * 500 + [-900, -2]), np.array([0, 1]), count=1_000)
    assert tails.rare_sizes(centre=1, draws=10) == (1e6 + 1, 0)
    assert tails.rare_sizes(centre=1, draws=100) == (901, 0)
    assert tails.rare_sizes(centre=1, draws=30_000) == (0, 0)
