"""Frames that an environment draws, also with no screen, and frames as its observations."""

import contextlib
import os
import reprlib
import sys
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.common.process import environment_variables
from tfrl.spaces.leaves import BadValue

_WITHOUT_A_SCREEN = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "MUJOCO_GL": "egl"}


def drawing(will_draw: bool = True) -> contextlib.AbstractContextManager[None]:
    """A context for making an environment and for rendering, which is when these are read."""
    variables = {"PYGAME_HIDE_SUPPORT_PROMPT": "1"}
    if will_draw and sys.platform == "linux" and not os.environ.get("DISPLAY"):
        variables |= _WITHOUT_A_SCREEN
    return environment_variables({k: v for k, v in variables.items() if k not in os.environ})


def rendered_frame(env: gym.Env) -> np.ndarray:
    with drawing():
        frame: Any = env.render()
    if np.ndim(frame) not in (2, 3):
        raise BadValue(f"render() gave {reprlib.repr(frame)}, not an array of RGB pixels")
    return np.asarray(frame)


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
        from PIL import Image

        grey = Image.fromarray(rendered_frame(self.env)).convert("L")
        frame = grey.resize(self._frames.shape[1:], Image.Resampling.BOX)
        self._frames = np.concatenate([self._frames[1:], np.asarray(frame)[None]])
        return self._frames
