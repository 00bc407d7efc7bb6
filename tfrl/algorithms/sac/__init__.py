"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

from tfrl.algorithms.declaration import Algorithm
from tfrl.algorithms.sac.settings import SacSettings
from tfrl.algorithms.shared import defaults
from tfrl.spaces.action_spaces import Abilities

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
)
