import numpy as np
import pytest
import toys
from helpers import interface_for
from numpy.testing import assert_allclose

from tfrl.envs.factory import find_env
from tfrl.envs.probe import ProbedEnv, Traits
from tfrl.evaluation.environments import Stream
from tfrl.evaluation.episodes import EvaluationProtocol, Evaluator, Scorecard
from tfrl.evaluation.players import PolicyPlayer, Predictor
from tfrl.spaces.interface import Interface


def always_the_first_action(factory, interface, episodes):
    policy = Predictor(interface, lambda x: {"action": np.zeros(len(x["observation"]), int)})
    probed = ProbedEnv(factory, interface, None, Traits())
    card = Scorecard(Evaluator(probed, EvaluationProtocol()), PolicyPlayer(policy), Stream(0))
    card.play(episodes).warn_if_cut_short()
    return card.evaluation()


def test_evaluation_gives_short_episodes_no_extra_weight():
    lengths = iter([1, 100])
    factory = find_env(lambda: toys.Counter(next(lengths)))
    result = always_the_first_action(factory, interface_for(toys.Counter.observation_space), 2)
    assert result.mean_return == 50.5
    assert_allclose(result.confidence_interval, 50.5 + 12.7062 * 49.5 * np.array([-1, 1]), 1e-5)


def test_evaluation_caps_an_endless_episode_and_says_so():
    factory = find_env("CliffWalking")
    with pytest.warns(UserWarning, match="cap of 10,000 steps"):
        result = always_the_first_action(factory, Interface.of(factory.make()), 1)
    assert (result.lengths, result.capped_episodes) == ([10_000], 1)
