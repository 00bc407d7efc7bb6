"""Deep Sea (Osband et al. 2020), a task that dithering needs about 2 ** size episodes to solve."""

from typing import Any

import gymnasium as gym
import numpy as np

ENV_ID = "DeepSea-v0"


class DeepSea(gym.Env):
    """A diver sinks one row a step. Only going right at every step reaches the treasure.

    `info["bad_episode"]` says whether it has gone left on the diagonal, which loses the treasure.
    """

    metadata = {"render_modes": [], "channels": "none"}  # noqa: RUF012 - a large grid is no camera.

    def __init__(self, size: int = 10, mapping_seed: int = 0) -> None:
        if size < 1:
            raise ValueError(f"size must be 1 or more, not {size}")
        self.size = size
        self.observation_space = gym.spaces.Box(0, 1, (size, size), np.float32)
        self.action_space = gym.spaces.Discrete(2)
        # Not drawn from reset's seed: every copy and every episode must be the same maze.
        self.right_action = np.random.default_rng(mapping_seed).integers(2, size=(size, size))
        self._row = self._column = 0
        self._bad = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._row = self._column = 0
        self._bad = False
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        last = self.size - 1
        if action == self.right_action[self._row, self._column]:
            reward = float(self._column == last) - 0.01 / self.size
            self._column = min(self._column + 1, last)
        else:
            reward = 0.0
            self._bad |= self._row == self._column
            self._column = max(self._column - 1, 0)
        self._row += 1
        return self._observe(), reward, self._row == self.size, False, {"bad_episode": self._bad}

    def _observe(self) -> np.ndarray:
        grid = np.zeros((self.size, self.size), np.float32)
        if self._row < self.size:
            grid[self._row, self._column] = 1
        return grid


def register() -> None:
    if ENV_ID not in gym.registry:
        gym.register(ENV_ID, entry_point=f"{__name__}:DeepSea")
