"""Randomness added on the host to what a network proposes: warm-up, epsilon and action noise."""

import math
from typing import Any

import numpy as np

from tfrl.config.settings import Config
from tfrl.envs.actions import Actions
from tfrl.seeding import generator


def linear(start: float, end: float, duration: int, step: int) -> float:
    return start + (end - start) * min(step / duration, 1.0)


def exponential(start: float, end: float, duration: int, step: int) -> float:
    return start * (end / start) ** min(step / duration, 1.0)


class Explorer:
    def __init__(self, config: Config, actions: Actions) -> None:
        self._config, self._actions = config, actions
        self._rng = generator(config.seed, "exploration")
        self._ou = np.full((config.num_envs, *actions.shape), config.ou_start)
        # One number per environment, held for an episode: its Thompson sample.
        self.episode_draws = self._draw(config.num_envs)

    def random_actions(self) -> np.ndarray:
        return self._actions.random(self._rng, self._config.num_envs)

    def perturb(self, proposed: np.ndarray, step: int) -> np.ndarray:
        config = self._config
        if config.applies("noise"):
            return np.clip(proposed + self._noise(), -1, 1).astype(np.float32)
        if config.applies("epsilon_start"):
            at_random = self._rng.random(len(proposed)) < self.epsilon(step)
            return np.where(at_random, self.random_actions(), proposed)
        return proposed

    def end_episodes(self, ended: np.ndarray) -> None:
        if count := int(ended.sum()):
            self._ou[ended] = self._config.ou_start
            self.episode_draws[ended] = self._draw(count)

    def epsilon(self, step: int) -> float:
        config = self._config
        schedule = linear if config.epsilon_schedule == "linear" else exponential
        return schedule(config.epsilon_start, config.epsilon_end, config.epsilon_decay_steps, step)

    def metrics(self, step: int) -> dict[str, float]:
        if self._config.applies("noise"):
            return {"noise_scale": self._config.noise_sigma}
        return {"epsilon": self.epsilon(step)} if self._config.applies("epsilon_start") else {}

    def state(self) -> dict[str, Any]:
        return {"rng": self._rng.bit_generator.state, "ou": self._ou, "draws": self.episode_draws}

    def restore(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._ou, self.episode_draws = state["ou"], state["draws"]

    def _noise(self) -> np.ndarray:
        config = self._config
        shock = config.noise_sigma * self._rng.standard_normal(self._ou.shape)
        if config.noise == "gaussian":
            return config.noise_mean + shock
        drift = config.ou_theta * (config.noise_mean - self._ou)
        self._ou = self._ou + drift * config.ou_dt + shock * math.sqrt(config.ou_dt)
        return self._ou

    def _draw(self, count: int) -> np.ndarray:
        return self._rng.integers(2**31, size=count)
