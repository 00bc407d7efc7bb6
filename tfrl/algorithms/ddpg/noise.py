"""Ornstein-Uhlenbeck or Gaussian noise on a deterministic policy's actions."""

import math

import numpy as np

from tfrl.algorithms.ddpg.settings import NoiseSettings


class ActionNoise:
    def __init__(self, settings: NoiseSettings, num_envs: int, action_size: int) -> None:
        self._settings = settings
        self.state = {"ou": np.full((num_envs, action_size), settings.ou_start)}

    def perturb(self, proposed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        settings, ou = self._settings, self.state["ou"]
        shock = settings.noise_sigma * rng.standard_normal(ou.shape)
        if settings.noise == "gaussian":
            noise = settings.noise_mean + shock
        else:
            drift = settings.ou_theta * (settings.noise_mean - ou)
            noise = ou + drift * settings.ou_dt + shock * math.sqrt(settings.ou_dt)
            self.state["ou"] = noise
        return (proposed + noise).clip(-1, 1).astype(np.float32)

    def epsilon(self, step: int) -> float:
        return 0.0

    def end_episodes(self, ended: np.ndarray) -> None:
        self.state["ou"][ended] = self._settings.ou_start

    def metrics(self, step: int) -> dict[str, float]:
        return {"noise_scale": self._settings.noise_sigma}
