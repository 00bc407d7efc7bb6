"""Small environments that show sets."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Largest(gym.Env):
    """Three times, it shows up to `most` numbers and pays 1 for picking the largest."""

    observation_space = spaces.Sequence(spaces.Box(0, 1, (1,)), stack=True)

    def __init__(self, most=6, options=None):
        self.most, self.action_space = most, spaces.Discrete(options or most)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 3
        return self._show(), {}

    def step(self, action):
        reward, self.left = float(self.items[action] == self.items.max()), self.left - 1
        return self._show(), reward, not self.left, False, {}

    def _show(self):
        self.items = self.np_random.random(self.np_random.integers(1, self.most + 1), np.float32)
        return self.items[:, None]


class Depot(gym.Env):
    """Sets of Dicts and of vectors beside a vector, all of which may be empty. Action -1 waits.

    It forbids the jobs of kind 0, and raises at any action that it does not allow.
    """

    job = spaces.Dict(size=spaces.Box(0, 9, (2,)), kind=spaces.Discrete(3))
    observation_space = spaces.Dict(
        jobs=spaces.Sequence(job),
        vans=spaces.Sequence(spaces.Box(0, 9, (1,)), stack=True),
        clock=spaces.Box(0, 9, (1,)),
    )

    def __init__(self, most=5):
        self.most, self.action_space = most, spaces.Discrete(most + 1, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return self._show()

    def step(self, action):
        assert action == -1 or self.jobs[action]["kind"]
        reward, self.clock = 0 if action == -1 else self.jobs[action]["size"][0], self.clock + 1
        observation, info = self._show()
        return observation, reward, False, self.clock == 7, info | {"waited": action == -1}

    def _show(self):
        draw = self.np_random
        sizes = draw.uniform(0, 9, (draw.integers(self.most + 1), 2))
        self.jobs = [dict(size=size, kind=draw.integers(3)) for size in sizes]
        vans = draw.uniform(0, 9, (draw.integers(3), 1))
        mask = [True, *(job["kind"] > 0 for job in self.jobs)]
        return dict(jobs=self.jobs, vans=vans, clock=[self.clock]), {"action_mask": mask}


class Slots(gym.Env):
    """Every second slot holds 99 or 101, and the rest are padding. The last action waits."""

    def __init__(self, slots=4):
        self.observation_space = spaces.Box(0, 101, (slots, 1))
        self.action_space, self.slots = spaces.Discrete(slots + 1), slots

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rows = np.zeros((self.slots, 1), np.float32)
        self.rows[::2, 0] = self.np_random.choice([99, 101], self.slots // 2)
        return self.rows, {}

    def step(self, action):
        assert action == self.slots or self.rows[action]
        return self.rows, float(action == self.slots), True, False, {}


class Mean(Largest):
    """Pays for an amount that is near the mean of the items."""

    def __init__(self):
        self.most, self.action_space = 6, spaces.Box(0, 1, (1,))

    def step(self, action):
        reward = -abs(float(action[0] - self.items.mean()))
        return self._show(), reward, True, False, {}
