import numpy as np
import pytest
import toys
from helpers import interface_for
from numpy.testing import assert_allclose

from tfrl.envs import recipes
from tfrl.envs.simulator import Simulator, Traits
from tfrl.spaces.interface import Interface
from tfrl.training.evaluation import EvaluationProtocol, Evaluator, Predictor


def always_the_first_action(recipe, interface, episodes):
    policy = Predictor(interface, lambda x: {"action": np.zeros(len(x["observation"]), int)})
    simulator = Simulator(recipe, interface, None, Traits())
    return Evaluator(simulator, EvaluationProtocol()).run(policy, episodes, seed=0)


def test_evaluation_gives_short_episodes_no_extra_weight():
    lengths = iter([1, 100])
    recipe = recipes.find(lambda: toys.Counter(next(lengths)))
    result = always_the_first_action(recipe, interface_for(toys.Counter.observation_space), 2)
    assert result.mean_return == 50.5
    assert_allclose(result.confidence_interval, 50.5 + 12.7062 * 49.5 * np.array([-1, 1]), 1e-5)


def test_evaluation_caps_an_endless_episode_and_says_so():
    recipe = recipes.find("CliffWalking")
    with pytest.warns(UserWarning, match="cap of 10,000 steps"):
        result = always_the_first_action(recipe, Interface.of(recipe.make()), 1)
    assert (result.lengths, result.capped_episodes) == ([10_000], 1)
