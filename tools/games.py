"""Tasks that need masks, boards or a memory."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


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
