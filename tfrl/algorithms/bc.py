"""Behaviour cloning: the policy learns to take the logged actions."""

from tfrl.algorithms.declaration import Algorithm
from tfrl.algorithms.shared import defaults
from tfrl.algorithms.shared.settings import ImitationSettings
from tfrl.experience.replay import LoggedActions
from tfrl.spaces.action_spaces import Abilities

ALGORITHM = Algorithm(
    name="bc",
    settings=ImitationSettings,
    actions=Abilities(choices=True, amounts=True, masks=True),
    learner="tfrl.algorithms.shared.policies:Imitator",
    presets={"bc": dict(steps=10_000)},
    defaults=defaults.OFFLINE,
    sampler=LoggedActions,
)
