"""One small task, owned and written in the many ways that users do."""

import os
import random

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium import spaces


class Lamp(gym.Env):
    """Six rounds. Pressing the switch pays 1 if the lamp is lit, and leaving it pays 1 if not."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.rounds_left, self.closed, self.interruptions = 0, 0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.interruptions += self.rounds_left > 0
        self.rounds_left = 6
        return self.flicker(), {}

    def step(self, action):
        reward = float(action == self.lit)
        self.rounds_left -= 1
        return self.flicker(), reward, self.rounds_left == 0, False, {}

    def flicker(self):
        self.lit = self.toss()
        return np.float32([self.lit])

    def toss(self):
        return int(self.np_random.integers(2))

    def close(self):
        self.closed += 1


def press_if_lit(observation):
    return int(observation[0])


BOARD = {}


class OneSwitchboard(Lamp):
    """Every copy is wired to the same lamp."""

    lit = property(lambda self: BOARD["lit"], lambda self, lit: BOARD.update(lit=lit))


class OpensOnce(Lamp):
    made = []  # noqa: RUF012

    def __init__(self):
        super().__init__()
        if self.made:
            raise OSError("the port is taken")
        self.made.append(self)


class GlobalCoin(Lamp):
    def toss(self):
        return random.randrange(2)


class GloballySeeded(GlobalCoin):
    def reset(self, *, seed=None, options=None):
        random.seed(seed)
        return super().reset(seed=seed)


class Sampled(Lamp):
    def reset(self, *, seed=None, options=None):
        self.action_space.seed(seed)
        return super().reset(seed=seed)

    def toss(self):
        return self.action_space.sample()


class GlobalCoinAndSwitchboard(GlobalCoin, OneSwitchboard):
    pass


class RealCoin(Lamp):
    def toss(self):
        return os.urandom(1)[0] % 2


class RealCoinAndSwitchboard(RealCoin, OneSwitchboard):
    pass


class Jams(Lamp):
    """One episode in `one_in`, which its seed decides, jams at the given moment."""

    def __init__(self, moment="reset", one_in=12):
        super().__init__()
        self.moment, self.one_in = moment, one_in

    def reset(self, *, seed=None, options=None):
        self.jams = seed % self.one_in == 0
        if self.jams and self.moment == "reset":
            raise TimeoutError("jammed")
        return super().reset(seed=seed)

    def step(self, action):
        if self.jams and self.rounds_left == 3:
            raise TimeoutError("jammed")
        return super().step(action)


class OldHabits(Lamp):
    """No seed, no info, a bare number, and nothing to see at the end."""

    def reset(self):
        return float(super().reset()[0][0]), None

    def step(self, action):
        observation, reward, over, _, _ = super().step(action)
        return None if over else float(observation[0]), reward, over, False, None


class TableRow(Lamp):
    observation_space = spaces.Box(0, 9, (3,))

    def flicker(self):
        return pd.Series(
            {"lit": bool(super().flicker()[0]), "left": self.rounds_left, "price": 0.5}
        )


class Doubled(gym.RewardWrapper):
    def __init__(self, env, factor=2):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return reward * self.factor


class Tipped(gym.RewardWrapper):
    def reward(self, reward):
        return reward + 1


class Lockers(gym.Env):
    """Each of 5 lockers can be opened once, and holds its number. An episode opens three.

    `offers` says where the mask is. With `rows`, each step opens a locker in each row.
    """

    def __init__(self, offers="info", rows=None):
        self.offers, self.rows = offers, rows or 1
        self.action_space = spaces.MultiDiscrete([5] * rows) if rows else spaces.Discrete(5)
        self.observation_space = shut = spaces.Box(0, 1, (5 * self.rows,))
        if offers == "observation":
            mask = spaces.MultiBinary(5 * self.rows)
            self.observation_space = spaces.Dict(shut=shut, action_mask=mask)
        if offers == "method":
            self.action_masks = lambda: self.shut.ravel()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shut, self.opened = np.ones((self.rows, 5), bool), 0
        return self.show()

    def step(self, action):
        chosen = np.arange(self.rows), np.ravel(action)
        if not self.shut[chosen].all():
            raise PermissionError(f"locker {action} is open")
        self.shut[chosen] = False
        self.opened += 1
        if self.opened == 3:
            self.shut[:] = False
        observation, info = self.show()
        return observation, float(np.mean(action)), self.opened == 3, False, info

    def show(self):
        seen, mask = np.float32(self.shut).ravel(), np.int8(self.shut)
        if self.offers == "observation":
            return {"shut": seen, "action_mask": mask.ravel()}, {}
        return seen, {"action_mask": tuple(mask)} if self.offers == "info" else {}


class Glimpse(Lamp):
    """Only the first round shows the lamp, which never changes. Without memory the best is 3.5."""

    def flicker(self):
        if self.rounds_left == 6:
            self.lit = self.toss()
            return np.float32([self.lit])
        return np.float32([0.5])
