"""Atari games, preprocessed by ale-py's native vector environment."""

import functools
import re
from typing import Any

import gymnasium as gym
import numpy as np

FRAME_SKIP = 4
FRAME_STACK = 4
FRAME_SIZE = 84
MAX_EPISODE_FRAMES = 108_000

_SPELLING = re.compile(r"(ale/)?(?P<game>\w+?)(noframeskip|deterministic)?(-v(?P<version>[045]))?")


@functools.cache
def games() -> dict[str, str]:
    """From a game's name, such as SpaceInvaders, to its ROM's."""
    from ale_py import roms

    return {rom.title().replace("_", ""): rom for rom in roms.get_all_rom_ids()}


def find_game(name: str) -> tuple[str, float] | None:
    """The game that any spelling of an id means, and that spelling's sticky-action chance."""
    match = _SPELLING.fullmatch(name.lower())
    for game in games() if match else ():
        if match and game.lower() == match["game"].replace("_", ""):
            is_sticky = match["version"] in ("0", "5") or (match[1] and not match["version"])
            return game, 0.25 if is_sticky else 0.0
    return None


class Atari(gym.Env):
    """One game with raw rewards. Whole games are episodes, and `info["lives"]` counts lives."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 60 // FRAME_SKIP}  # noqa: RUF012

    def __init__(
        self,
        game: str,
        sticky_actions: float,
        noop_max: int,
        render_mode: str | None = None,
        full_action_space: bool = False,
        max_episode_steps: int = MAX_EPISODE_FRAMES // FRAME_SKIP,
    ) -> None:
        from ale_py.vector_env import AtariVectorEnv

        # One native environment per game lets each be reseeded and restored on its own.
        native = functools.partial(
            AtariVectorEnv,
            games()[game],
            num_envs=1,
            num_threads=1,
            frameskip=FRAME_SKIP,
            maxpool=True,
            noop_max=noop_max + 1,  # It draws a count below this.
            repeat_action_probability=sticky_actions,
            full_action_space=full_action_space,
            max_num_frames_per_episode=max_episode_steps * FRAME_SKIP,
            reward_clipping=False,
            episodic_life=False,
            life_loss_info=False,
            use_fire_reset=False,
        )
        self._game: Any = native(img_height=FRAME_SIZE, img_width=FRAME_SIZE, stack_num=FRAME_STACK)
        # The native environment cannot render, so a twin plays the same game in colour.
        self._twin = None
        if render_mode:
            self._twin = native(img_height=210, img_width=160, stack_num=1, grayscale=False)
        self._screen = np.zeros((210, 160, 3), np.uint8)
        self.render_mode = render_mode
        self.max_episode_steps = max_episode_steps
        self.observation_space = self._game.single_observation_space
        self.action_space = self._game.single_action_space

    def get_action_meanings(self) -> list[str]:
        return [action.name for action in self._game.ale.get_action_set()]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observations, info = self._game.reset(seed=seed)
        if self._twin:
            self._screen = self._twin.reset(seed=seed)[0][0, 0]
        return observations[0], _scalars(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = np.array([action], np.int64)
        observations, rewards, terminated, truncated, info = self._game.step(actions)
        if self._twin:
            self._screen = self._twin.step(actions)[0][0, 0]
        ends = bool(terminated[0]), bool(truncated[0])
        return observations[0], float(rewards[0]), *ends, _scalars(info)

    def render(self) -> Any:
        return self._screen

    def close(self) -> None:
        """Frees the emulators, since ale-py prints a page about any that outlive Python."""
        self._game = self._twin = None


def _scalars(info: dict[str, Any]) -> dict[str, int]:
    return {key: int(info[key][0]) for key in ("lives", "episode_frame_number")}
