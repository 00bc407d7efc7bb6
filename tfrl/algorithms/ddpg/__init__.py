"""TD3 (Fujimoto et al. 2018). With one critic, no delay and no smoothing it is DDPG."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrl.algorithms.declaration import Algorithm
from tfrl.algorithms.shared import defaults
from tfrl.algorithms.shared.settings import ActorCriticSettings
from tfrl.config.fields import NOT_NEGATIVE, POSITIVE, group, refuse_if, setting, when
from tfrl.spaces.action_spaces import Abilities

_OU = when("noise", "ou")


# fmt: off
@dataclass(frozen=True)
class NoiseSettings:
    """Action noise"""

    noise: str = setting("ou", "Exploration noise: Ornstein-Uhlenbeck or independent.", choices=("ou", "gaussian"))
    noise_sigma: float = setting(0.2, "Its scale, for actions that run from -1 to 1.", NOT_NEGATIVE)
    noise_mean: float = setting(0.0, "Its mean.")
    ou_theta: float = setting(0.15, "Pull towards the mean.", NOT_NEGATIVE, only=_OU)
    ou_dt: float = setting(1.0, "Time per step.", POSITIVE, only=_OU)
    ou_start: float = setting(0.0, "Value at the start of each episode.", only=_OU)


@dataclass(frozen=True)
class DdpgSettings:
    """DDPG and TD3"""

    batch_norm: bool = setting(False, "Batch-normalise the input and the layers before the action enters.")
    target_noise: float = setting(0.0, "Standard deviation of the noise on target actions.", NOT_NEGATIVE)
    target_noise_clip: float = setting(0.5, "Largest size of that noise.", NOT_NEGATIVE)
    noise: NoiseSettings = group(NoiseSettings)
    actor_critic: ActorCriticSettings = group(ActorCriticSettings)
    batch_size: int = 2  # Replay's setting.

    def __post_init__(self) -> None:
        refuse_if(self.batch_norm and self.batch_size == 1, "batch_norm needs a batch_size above 1.")
# fmt: on


class ActionNoise:
    def __init__(self, settings: NoiseSettings, num_envs: int, action_size: int) -> None:
        self._settings = settings
        self.state = {"ou": np.full((num_envs, action_size), settings.ou_start)}

    def perturb(self, proposed: np.ndarray, reach: Any, rng: np.random.Generator) -> np.ndarray:
        settings, ou = self._settings, self.state["ou"]
        shock = settings.noise_sigma * rng.standard_normal(ou.shape)
        if settings.noise == "gaussian":
            noise = settings.noise_mean + shock
        else:
            drift = settings.ou_theta * (settings.noise_mean - ou)
            noise = ou + drift * settings.ou_dt + shock * math.sqrt(settings.ou_dt)
            self.state["ou"] = noise
        return (proposed + reach * noise).clip(-1, 1).astype(np.float32)

    def end_episodes(self, ended: np.ndarray) -> None:
        self.state["ou"][ended] = self._settings.ou_start

    def metrics(self) -> dict[str, float]:
        return {"noise_scale": self._settings.noise_sigma}


ALGORITHM = Algorithm(
    name="ddpg and td3",
    settings=DdpgSettings,
    actions=Abilities(amounts=True),
    learner="tfrl.algorithms.ddpg.learner:DdpgLearner",
    presets={
        "ddpg": dict(critics=1),
        "td3": dict(
            actor_period_updates=2, target_period_updates=2, target_noise=0.2, noise="gaussian"
        ),
    },
    defaults=defaults.ACTOR_CRITIC,
    noise=lambda settings, actions, num_envs: ActionNoise(settings.noise, num_envs, actions.size),
    narrows_amounts=True,
    exploration_settings=("noise_sigma",),
)
