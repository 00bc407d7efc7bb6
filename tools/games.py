"""Tasks that need masks, boards, a memory or hindsight."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary


class ConnectFour(gym.Env):
    """Against a player who moves at random, and who begins half of the games.

    A win pays 1 and a loss -1. The board has a plane for each player, the agent's first.
    """

    ROWS, COLUMNS = 6, 7
    observation_space = Box(0, 1, (ROWS, COLUMNS, 2), np.int8)
    action_space = Discrete(COLUMNS)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.board = np.zeros((self.ROWS, self.COLUMNS, 2), np.int8)
        self.heights = np.zeros(self.COLUMNS, int)
        if self.np_random.random() < 0.5:
            self._reply()
        return self.board, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        has_won = self._drop(int(action), 0)
        has_lost = not has_won and self.action_masks().any() and self._reply()
        is_over = has_won or has_lost or not self.action_masks().any()
        return self.board, float(has_won) - float(has_lost), is_over, False, {"won": has_won}

    def action_masks(self) -> np.ndarray:
        return self.heights < self.ROWS

    def _reply(self) -> bool:
        free = np.flatnonzero(self.action_masks())
        return self._drop(int(free[self.np_random.integers(len(free))]), 1)

    def _drop(self, column: int, player: int) -> bool:
        """Whether the piece makes four in a line."""
        row = int(self.heights[column])
        self.board[row, column, player] = 1
        self.heights[column] += 1

        def run(down: int, right: int) -> int:
            r, c = row + down, column + right
            while 0 <= r < self.ROWS and 0 <= c < self.COLUMNS and self.board[r, c, player]:
                r, c = r + down, c + right
            return max(abs(r - row), abs(c - column)) - 1

        return any(run(d, r) + run(-d, -r) >= 3 for d, r in ((0, 1), (1, 0), (1, 1), (1, -1)))


def only(env: gym.Env, features: list[int]) -> gym.Env:
    """A wrapper that hides the other features of a Box."""
    space: Any = env.observation_space
    shown = Box(space.low[features], space.high[features])
    return gym.wrappers.TransformObservation(env, lambda x: x[features], shown)


def pole_without_speeds() -> gym.Env:
    return only(gym.make("CartPole-v1"), [0, 2])


def swing_without_speed() -> gym.Env:
    return only(gym.make("Pendulum-v1"), [0, 1])


class FirstCue(gym.Env):
    """Each of ten rounds pays 1 for the action that only the first observation names."""

    observation_space = Box(-1, 1, (1,))
    action_space = Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.answer, self.rounds = self.np_random.integers(2), 0
        return np.float32([1 if self.answer else -1]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.rounds += 1
        return np.float32([0]), float(action == self.answer), self.rounds == 10, False, {}


class BitFlip(gym.Env):
    """Flip one bit a step, for up to 15 steps, to match a goal (Andrychowicz et al., 2017)."""

    BITS = 15
    observation_space = Dict(achieved_goal=MultiBinary(BITS), desired_goal=MultiBinary(BITS))
    action_space = Discrete(BITS)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.BITS), dtype=np.int8)
        self.flips = 0
        return self._show(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.bits[action] ^= 1
        self.flips += 1
        is_there = bool(self.compute_terminated(self.bits, self.goal, {}))
        info = {"is_success": is_there}
        return self._show(), is_there - 1.0, is_there, self.flips == self.BITS, info

    def compute_terminated(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> Any:
        return (achieved == desired).all(axis=-1)

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> Any:
        return self.compute_terminated(achieved, desired, info) - 1.0

    def _show(self) -> dict[str, np.ndarray]:
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal}
