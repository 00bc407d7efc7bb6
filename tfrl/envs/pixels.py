"""Rendered frames as observations, for any environment that can draw itself."""

from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from tfrl.envs.validation import rendered_frame


class Pixels(gym.Wrapper):
    """A uint8 `[stack, size, size]` of grey frames, oldest first and zero-padded, as on Atari."""

    def __init__(self, env: gym.Env, size: int, stack: int) -> None:
        super().__init__(env)
        self.observation_space = gym.spaces.Box(0, 255, (stack, size, size), np.uint8)
        self._frames = np.zeros((stack, size, size), np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        _, info = self.env.reset(seed=seed, options=options)
        self._frames = np.zeros_like(self._frames)
        return self._observe(), info

    def step(self, action: Any) -> Any:
        _, *outcome = self.env.step(action)
        return self._observe(), *outcome

    def _observe(self) -> np.ndarray:
        grey = Image.fromarray(rendered_frame(self.env)).convert("L")
        frame = grey.resize(self._frames.shape[1:], Image.Resampling.BOX)
        self._frames = np.concatenate([self._frames[1:], np.asarray(frame)[None]])
        return self._frames
