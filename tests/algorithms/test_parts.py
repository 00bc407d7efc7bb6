import math

import numpy as np
from numpy.testing import assert_allclose

from tfrl.algorithms.q_learning import policy
from tfrl.algorithms.shared.optimization import clip_by_member
from tfrl.networks.choices import Choices


def test_each_member_is_clipped_by_its_own_global_norm(compiled):
    def clip(*gradients):
        return clip_by_member(list(gradients), [True, True, False], limit=1.0)

    (kernel, bias, shared), norm = compiled(clip, [[[3]], [[0.3]]], [[[4]], [[0.4]]], [0, 2])
    assert_allclose([kernel.ravel(), bias.ravel(), shared], [[0.6, 0.3], [0.8, 0.4], [0, 1]], 1e-6)
    assert_allclose(norm, math.sqrt(25 + 0.25 + 4), rtol=1e-6)


def test_reading_a_set_of_q_functions(compiled):
    def vote(q):
        return policy.vote(q, Choices((2,), is_scalar=True), None)

    q = [[[1, 0]], [[1, 0]], [[1, 9]]]
    assert compiled(vote, q).tolist() == [0]
    assert compiled(vote, q[1:]).tolist() == [1]  # A tie goes to the higher mean.
    assert_allclose(compiled(policy.spread, q), np.std(q, axis=0, ddof=1), rtol=1e-6)
    assert_allclose(compiled(policy.pooled_std, [1, 7]), 5)
    assert compiled(policy.rank, [0, 2.5, 9], [4, 1, 3, 2]).tolist() == [0, 0.5, 1]
