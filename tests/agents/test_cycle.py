import itertools
import operator

import numpy as np
import pytest
from gymnasium import spaces
from helpers import interface_for, slow
from learners import learner_for, random_batches
from numpy.testing import assert_allclose, assert_equal

from tfrl.backend import tf
from tfrl.networks.encoder import Encoder


def assert_states_close(first, second, **tolerance):
    ours, theirs = first.values(), second.values()
    assert ours.keys() == theirs.keys()
    for name, values in ours.items():
        assert_allclose(values, theirs[name], err_msg=name, **tolerance)


@pytest.mark.parametrize(
    ("agent", "execution"),
    [slow("td3", "xla"), slow("sac", "graph"), slow("rainbow", "graph"), ("dqn", "xla")],
)
def test_k_updates_in_one_call_equal_k_calls(agent, execution, traces):
    settings = dict(execution=execution, target_period_updates=2, hidden_sizes=())
    together, apart = (learner_for(agent, **settings) for _ in "ab")
    batches = random_batches(5, continuous=agent in ("td3", "sac"))
    together.learn(batches)
    for k in range(5):
        apart.learn(tf.nest.map_structure(operator.itemgetter(slice(k, k + 1)), batches))
    assert_states_close(together, apart, rtol=1e-4, atol=1e-6)
    assert len(traces) == 2  # One for each learner.


@pytest.mark.slow
def test_the_three_execution_modes_agree():
    modes = "xla", "graph", "eager"
    learners = [learner_for("ddpg", execution=mode, hidden_sizes=(8,)) for mode in modes]
    for learner, seed in itertools.product(learners, range(3)):
        learner.learn(random_batches(1, continuous=True, seed=seed))
    for other in learners[1:]:
        assert_states_close(learners[0], other, rtol=1e-3, atol=1e-5)


def test_no_variable_would_stay_on_the_host_of_a_gpu():
    variables = learner_for("td3").variables.values()
    assert_equal({variable.dtype.name for variable in variables}, {"float32", "int64"})


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "execution"), [("ddpg", "xla"), ("dqn", "graph")])
def test_mixed_precision_is_close_in_training_and_absent_from_exports(agent, execution):
    continuous, options = agent == "ddpg", dict(execution=execution, hidden_sizes=(8,))
    batches = random_batches(1, continuous)  # Over several, Adam magnifies each CPU's own rounding.
    if not continuous:
        options |= dict(observation_space=spaces.Box(0, 255, (9, 9, 3), np.uint8), torso="nips")
        images = np.random.default_rng(0).integers(256, size=(2, 1, 8, 9, 9, 3), dtype=np.uint8)
        batches["observation"], batches["next_observation"] = images
    full, mixed = (learner_for(agent, mixed_precision=on, **options) for on in (False, True))
    inputs = batches["observation"][0]
    assert_equal(mixed.predict(inputs), full.predict(inputs))
    expected, found = (learner.learn(batches) for learner in (full, mixed))
    assert found != expected
    assert found == pytest.approx(expected, rel=0.05, abs=0.01)
    assert all(v.dtype == np.float32 for v in mixed.model.weights.values())


def test_training_and_an_export_see_stacked_frames_alike():
    frames = np.random.default_rng(0).integers(256, size=(2, 4, 36, 40), dtype=np.uint8)
    encoder = Encoder(interface_for(spaces.Box(0, 255, frames.shape[1:], np.uint8)), 1, False, True)
    trained, exported = (encoder({"observation": frames}, x).features for x in (True, False))
    assert_equal(trained.numpy(), exported.numpy())
    assert_allclose(trained, frames.transpose(0, 2, 3, 1) / 255, rtol=1e-6)
