from dataclasses import dataclass

from tfrl.algorithms.shared.settings import ActorCriticSettings
from tfrl.config.fields import POSITIVE, group, setting


# fmt: off
@dataclass(frozen=True)
class SacSettings:
    """SAC"""

    temperature: float = setting(0.2, "Weight of entropy at the start.", POSITIVE)
    learn_temperature: bool = setting(True, "Tune it to hold the target entropy.")
    target_entropy: float | None = setting(None, "In nats. Default: minus the number of action dimensions.")
    actor_critic: ActorCriticSettings = group(ActorCriticSettings)
# fmt: on
