"""The tasks on which the defaults are judged: known ones in disguise, and those of `tasks.py`.

A disguised task has another name, and other units for its rewards and Box observations, so only
settings that follow from what can be observed will learn it. Each entry's name is a function
here: with this folder on PYTHONPATH, train on one with `--env=suite:pole`.

Never choose a setting by its results on a `held_out` entry.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import tasks
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.spaces import Box

# Taken in turn by an observation's features. An offset is in the feature's plain units, and
# small enough to leave most of float32's digits to the signal.
_SCALES = (250.0, 0.003, -17.0, 1.8, 4e4)
_OFFSETS = (3.0, -11.0, 0.0, 27.0)


class Entry(NamedTuple):
    name: str
    steps: int
    original: str | None = None  # Gymnasium's name for it, without a version.
    reward_factor: float = 1.0  # What the original's rewards are multiplied by.
    rule: Callable[[np.ndarray], Any] | None = None
    held_out: bool = False

    @property
    def env(self) -> str:
        """The value for `--env`."""
        return f"suite:{self.name}"

    @property
    def to_plain(self) -> float:
        """Multiplies a return into the original's units."""
        return 1 / self.reward_factor

    def make(self) -> gym.Env:
        return globals()[self.name]()


SUITE = {
    entry.name: entry
    for entry in (
        Entry("pole", 60_000, "CartPole", 0.013),
        Entry("gymnast", 100_000, "Acrobot", 1_000.0, held_out=True),
        Entry("valley", 120_000, "MountainCar", 37.0),
        Entry("lander", 200_000, "LunarLander", 0.0007),
        Entry("cab", 100_000, "Taxi", 450.0),
        Entry("swing", 20_000, "Pendulum", 1_300.0),
        Entry("smooth_valley", 50_000, "MountainCarContinuous", 0.03),
        Entry("smooth_lander", 150_000, "LunarLanderContinuous", 61.0),
        Entry("smooth_pole", 50_000, "InvertedPendulum", 7_700.0, held_out=True),
        Entry("runner", 100_000, "HalfCheetah", 0.009),
        Entry("jumper", 100_000, "Hopper", 230.0),
        Entry("strider", 100_000, "Walker2d", 0.17, held_out=True),
        Entry("stock", 100_000, rule=tasks.stock_rule),
        Entry("workshop", 100_000, rule=tasks.workshop_rule, held_out=True),
        Entry("battery", 50_000, rule=tasks.battery_rule),
        Entry("reactor", 50_000, rule=tasks.reactor_rule),
        Entry("heating", 50_000, rule=tasks.heating_rule, held_out=True),
    )
}


class OtherUnits(gym.Wrapper):
    """Multiplies rewards, and gives each feature of a Box its own scale and offset."""

    def __init__(self, env: gym.Env, reward_factor: float) -> None:
        super().__init__(env)
        self._reward_factor = reward_factor
        space = env.observation_space
        self._is_box = isinstance(space, Box)
        if isinstance(space, Box):
            self._scales = np.resize(_SCALES, space.shape)
            self._offsets = np.resize(_OFFSETS, space.shape)
            ends = self._convert(space.low), self._convert(space.high)
            self.observation_space = Box(np.minimum(*ends), np.maximum(*ends))

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        return self._convert(observation), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        reward = float(reward) * self._reward_factor
        return self._convert(observation), reward, terminated, truncated, info

    def _convert(self, observation: Any) -> Any:
        if not self._is_box:
            return observation
        return ((observation + self._offsets) * self._scales).astype(np.float32)


def _named(name: str, build: Callable[[], gym.Env], time_limit: int | None) -> gym.Env:
    """The environment with a spec that gives its time limit and no name but `name`."""
    return gym.make(EnvSpec(name, build, max_episode_steps=time_limit, disable_env_checker=True))


def _disguised(name: str) -> gym.Env:
    entry = SUITE[name]
    versions = [spec for spec in gym.registry.values() if spec.name == entry.original]
    plain = max((spec for spec in versions if not spec.namespace), key=lambda spec: spec.version)
    create = load_env_creator(plain.entry_point)
    env = _named(name, lambda: create(**plain.kwargs), plain.max_episode_steps)
    return OtherUnits(env, entry.reward_factor)


def pole() -> gym.Env:
    return _disguised("pole")


def gymnast() -> gym.Env:
    return _disguised("gymnast")


def valley() -> gym.Env:
    return _disguised("valley")


def lander() -> gym.Env:
    return _disguised("lander")


def cab() -> gym.Env:
    return _disguised("cab")


def swing() -> gym.Env:
    return _disguised("swing")


def smooth_valley() -> gym.Env:
    return _disguised("smooth_valley")


def smooth_lander() -> gym.Env:
    return _disguised("smooth_lander")


def smooth_pole() -> gym.Env:
    return _disguised("smooth_pole")


def runner() -> gym.Env:
    return _disguised("runner")


def jumper() -> gym.Env:
    return _disguised("jumper")


def strider() -> gym.Env:
    return _disguised("strider")


def stock() -> gym.Env:
    return _named("stock", tasks.Stock, tasks.Stock.max_episode_steps)


def workshop() -> gym.Env:
    return _named("workshop", tasks.Workshop, tasks.Workshop.max_episode_steps)


def battery() -> gym.Env:
    return _named("battery", tasks.Battery, tasks.Battery.max_episode_steps)


def reactor() -> gym.Env:
    return _named("reactor", tasks.Reactor, tasks.Reactor.max_episode_steps)


def heating() -> gym.Env:
    return _named("heating", tasks.Heating, tasks.Heating.max_episode_steps)
