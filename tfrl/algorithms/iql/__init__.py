"""Implicit Q-learning (Kostrikov et al. 2022), which never values an action that was not logged."""

from tfrl.algorithms.declaration import Algorithm
from tfrl.algorithms.iql.settings import IqlSettings
from tfrl.algorithms.shared import defaults
from tfrl.experience.settings import OfflineSettings
from tfrl.spaces.action_spaces import Abilities

ALGORITHM = Algorithm(
    name="iql",
    settings=IqlSettings,
    actions=Abilities(choices=True, amounts=True, masks=True),
    learner="tfrl.algorithms.iql.learner:IqlLearner",
    presets={"iql": dict(steps=30_000)},
    recommended="iql",
    defaults=defaults.OFFLINE,
    experience=OfflineSettings,
)
