"""Easy tasks in which one number is far larger than the rest, or an episode is very long.

The defaults were chosen on the first group. Each has a twin in the second, with the other kind of
action and other magnitudes, that took no part in that. None declares its time limit.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from scipy.linalg import solve_discrete_are

Result = tuple[np.ndarray, float, bool, bool, dict[str, float]]


class Rounds(gym.Env):
    """Independent rounds. `info` has the `points`: the reward without what only distracts."""

    observation_space: gym.Space = Box(-np.inf, np.inf, (1,))
    action_space: gym.Space = Discrete(3)
    length = 20

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.time = 0
        return np.float32(self.draw()), {}

    def step(self, action: Any) -> Result:
        points = self.points(action)
        reward, self.time = float(points + self.extra(action)), self.time + 1
        return np.float32(self.draw()), reward, False, self.time == self.length, {"points": points}

    def draw(self) -> Any:
        """Sets the right `answer`, and gives the observation."""
        self.answer: Any = self.np_random.integers(3)
        return [self.answer + self.np_random.uniform(-1.3, -0.7)]

    def points(self, action: Any) -> float:
        return float(action == self.answer)

    def extra(self, action: Any) -> float:
        return 0.0


class NothingInRange(Rounds):
    def draw(self) -> Any:
        distance = super().draw()[0] + 2
        if self.np_random.random() < 0.1:
            self.answer, distance = 2, 99_999
        return [distance]


class HugeFine(Rounds):
    action_space = Discrete(4)

    def extra(self, action: Any) -> float:
        return -1e6 * (action == 3)


class LargeBase(Rounds):
    def extra(self, action: Any) -> float:
        return 1000.0


class WideBounds(Rounds):
    observation_space, action_space = Box(-1, 1, (2,)), Box(-100, 100, (2,))

    def draw(self) -> Any:
        self.answer = self.np_random.uniform(-0.8, 0.8, self.observation_space.shape)
        return self.answer

    def points(self, action: Any) -> float:
        return float(1 - np.square(action - self.answer).sum())


class SkippedCheck(Rounds):
    """A point for each check. A skip earns 1, and once in 500 times it costs 1,000."""

    action_space: gym.Space = Discrete(2)

    def draw(self) -> Any:
        self.answer = 0
        return [self.time / self.length]

    def extra(self, action: Any) -> float:
        return action * (1 - 1000 * (self.np_random.random() < 0.002)) - self.points(action)


class WholeYear(Rounds):
    observation_space = Box(-30, 50, (1,))
    length = 35_040

    def step(self, action: Any) -> Result:
        observation, reward, _, is_over, info = super().step(action)
        return observation, reward, is_over, False, info

    def draw(self) -> Any:
        season = np.cos(2 * np.pi * self.time / self.length)
        temperature = self.np_random.uniform(12, 18) - 14 * season
        self.answer = np.searchsorted([10, 22], temperature)
        return [temperature]


class Gantry(Rounds):
    """A linear plant with a quadratic cost."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-40, 40, (1,))
    length, state_costs, force_cost, noise = 150, np.array([1, 0.1]), 0.5, 0.1
    motion, push = np.array([[1, 0.1], [0, 1]]), np.array([0, 0.1])

    def draw(self) -> Any:
        if not self.time:
            self.state = self.np_random.normal(size=len(self.push))
        return self.state

    def points(self, action: Any) -> float:
        force = self.force(action)
        cost = self.state_costs @ self.state**2 + self.force_cost * force**2
        self.state = self.motion @ self.state + self.push * force
        self.state[-1] += self.np_random.normal(0, self.noise)
        return -float(cost)

    def force(self, action: Any) -> float:
        return float(action[0])


def riccati_gain(plant: type[Gantry]) -> np.ndarray:
    push, cost = plant.push[:, None], np.array([[plant.force_cost]])
    value = solve_discrete_are(plant.motion, push, np.diag(plant.state_costs), cost)
    return np.linalg.solve(cost + push.T @ value @ push, push.T @ value @ plant.motion)


# The twins.


class Aim(Rounds):
    """Up to a point for an amount that is near the reading."""

    action_space = Box(-1, 1, (1,))

    def draw(self) -> Any:
        self.answer = self.np_random.uniform(-0.6, 0.6)
        return [self.answer]

    def points(self, action: Any) -> float:
        return float(1 - 2 * abs(action[0] - self.answer))


class LostSignal(Aim):
    def draw(self) -> Any:
        reading = 0.003 * super().draw()[0]
        if self.np_random.random() < 0.35:
            self.answer, reading = 0.3, -1e9
        return [reading]


class RedLine(Aim):
    def extra(self, action: Any) -> float:
        return -3e4 * (action[0] > 0.85)


class StandingCharge(Aim):
    def extra(self, action: Any) -> float:
        return -5e5


class CoarseDial(Rounds):
    """Three of eleven settings are useful, and the others miss by up to 10,000."""

    action_space = Discrete(11)
    settings = (-1e4, -1e3, -100, -10, -1, 0, 1, 10, 100, 1e3, 1e4)

    def points(self, action: Any) -> float:
        return 1 - (self.settings[action] - (self.answer - 1)) ** 2


class ThinMargin(SkippedCheck):
    """Points for the share of cover that is kept. Saving it earns 1, and 1 in 100 costs 300."""

    action_space = Box(0, 1, (1,))

    def points(self, action: Any) -> float:
        return float(1 - action[0])

    def extra(self, action: Any) -> float:
        return action[0] * (1 - 300 * (self.np_random.random() < 0.01)) - self.points(action)


class Tides(Aim):
    length = 17_520

    def draw(self) -> Any:
        self.answer = 0.6 * np.sin(2 * np.pi * self.time / self.length) ** 3
        self.answer += self.np_random.uniform(-0.1, 0.1)
        return [700 + 4e3 * np.cbrt(self.answer)]


class Winch(Gantry):
    action_space = Discrete(9)
    forces = np.array([-600, -30, -3, -1, 0, 1, 3, 30, 600])
    length, state_costs, force_cost, noise = 100, np.array([40.0, 10]), 4.0, 0.05
    motion, push = np.array([[1, 0.2], [0, 0.99]]), np.array([0, 0.15])

    def force(self, action: Any) -> float:
        return float(self.forces[action])


_GANTRY_GAIN, _WINCH_GAIN = riccati_gain(Gantry), riccati_gain(Winch)


def gantry_rule(observation: np.ndarray) -> np.ndarray:
    return np.float32(-_GANTRY_GAIN @ observation)


def winch_rule(observation: np.ndarray) -> int:
    return int(np.abs(Winch.forces + _WINCH_GAIN @ observation).argmin())
