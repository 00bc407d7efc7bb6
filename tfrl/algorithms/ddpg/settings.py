from dataclasses import dataclass

from tfrl.algorithms.shared.settings import ActorCriticSettings
from tfrl.config.fields import NOT_NEGATIVE, POSITIVE, group, refuse_if, setting, when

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
