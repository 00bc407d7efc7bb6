import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrl.experience.priorities import Priorities, SumTree


@given(st.lists(st.lists(st.tuples(st.integers(0, 2), st.integers(-8, 8)), min_size=1), min_size=1))
def test_the_sum_tree_equals_a_naive_twin(batches):
    tree, naive = SumTree(5), np.zeros(5)
    for batch in batches:
        slots, exponents = np.array(batch).T
        tree.set(slots, 10.0**exponents)
        for slot, exponent in batch:
            naive[slot] = 10.0**exponent
    assert tree.total == pytest.approx(naive.sum(), rel=1e-14)
    assert naive[tree.find(np.array([0, 0.5, 1 - 1e-16, 1]))].all()
    wide = np.flatnonzero(naive > 1e-12 * naive.sum())
    middles = (np.cumsum(naive) - naive / 2)[wide] / naive.sum()
    assert tree.find(middles).tolist() == wide.tolist()


def test_priorities_of_one_and_three():
    priorities, rng = Priorities(5, alpha=1), np.random.default_rng(0)
    priorities.add(np.array([0, 1]))
    priorities.update(np.array([0, 1]), np.array([1.0, 3.0]))
    slots, weights = priorities.sample(rng, (1, 100), beta=1)
    assert np.bincount(slots[0]).tolist() == [25, 75]
    np.testing.assert_allclose(weights, np.where(slots == 0, 1, 1 / 3))
    priorities.add(np.array([2]))
    assert np.bincount(priorities.sample(rng, (1, 70), beta=1)[0][0]).tolist() == [10, 30, 30]
