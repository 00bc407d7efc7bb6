import gymnasium as gym
import numpy as np
import pytest
import stub


class Shortcut(gym.Env):
    """Action 1 earns 1. One step of training, early on, also costs `loss`."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, loss=0.0):
        self.loss, self.steps = loss, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.float32([0]), action - self.loss * (self.steps == 20), True, False, {}


@pytest.mark.parametrize(("loss", "delivered"), [(0, 256), (1000, 512)])
def test_a_snapshot_that_may_only_have_been_lucky_does_not_displace_the_last(loss, delivered):
    def reckless_at_first(observations, step):
        return np.full(len(observations), int(step <= 256))

    settings = dict(steps=512, eval_every_steps=256, eval_episodes=10, baseline="none")
    envs = dict(env=Shortcut, env_kwargs=dict(loss=loss), eval_env_kwargs={})
    assert (
        stub.train(policy=reckless_at_first, **envs, **settings).summary["delivered_step"]
        == delivered
    )
