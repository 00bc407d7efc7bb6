from dataclasses import dataclass

from tfrl.algorithms.shared.settings import ActorCriticSettings
from tfrl.config.fields import AUTO, POSITIVE, derived, group, setting


# fmt: off
@dataclass(frozen=True)
class SacSettings:
    """SAC"""

    temperature: float | str = derived(lambda c: AUTO if c.reward_scale == AUTO else 0.2, "Weight of entropy at the start, in units of reward. Default: auto, or 0.2 with a numeric reward_scale.", POSITIVE, choices=(AUTO,), inherited=True)
    learn_temperature: bool = setting(True, "Tune it to hold the target entropy.")
    target_entropy: float | None = setting(None, "In nats. Default: minus the number of action dimensions.")
    actor_critic: ActorCriticSettings = group(ActorCriticSettings)
# fmt: on
