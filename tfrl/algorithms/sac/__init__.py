"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

from dataclasses import dataclass

from tfrl.algorithms.declaration import Algorithm
from tfrl.algorithms.shared import defaults
from tfrl.algorithms.shared.settings import ActorCriticSettings, unless_auto
from tfrl.config.fields import AUTO, POSITIVE, derived, group, setting
from tfrl.spaces.action_spaces import Abilities


# fmt: off
@dataclass(frozen=True)
class SacSettings:
    """SAC"""

    temperature: float | str = derived(unless_auto(0.2), "Weight of entropy at the start, in units of reward. Default: auto, or 0.2 divided by a numeric reward_scale.", POSITIVE, choices=(AUTO,), inherited=True)
    learn_temperature: bool = setting(True, "Tune it to hold the target entropy.")
    target_entropy: float | None = setting(None, "In nats. Default: minus the number of action dimensions.")
    actor_critic: ActorCriticSettings = group(ActorCriticSettings)
# fmt: on


ALGORITHM = Algorithm(
    name="sac",
    settings=SacSettings,
    actions=Abilities(amounts=True),
    learner="tfrl.algorithms.sac.learner:SacLearner",
    presets={
        "sac": dict(
            target_entropy=lambda c: -c.action_size / (2 if defaults.has_many_joints(c) else 1)
        )
    },
    recommended="sac",
    defaults=defaults.ACTOR_CRITIC,
    narrows_amounts=True,
)
