"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

from tfrl.algorithms.declaration import Algorithm
from tfrl.algorithms.sac.settings import SacSettings
from tfrl.algorithms.shared import defaults
from tfrl.spaces.actions import ContinuousActions

ALGORITHM = Algorithm(
    name="sac",
    settings=SacSettings,
    actions=ContinuousActions,
    learner="tfrl.algorithms.sac.learner:SacLearner",
    presets={"sac": {}},
    defaults=defaults.ACTOR_CRITIC,
)
