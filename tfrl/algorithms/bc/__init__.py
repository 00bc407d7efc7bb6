"""Behaviour cloning: the policy learns to take the logged actions."""

from dataclasses import dataclass

from tfrl.algorithms.declaration import Algorithm
from tfrl.algorithms.shared import defaults
from tfrl.algorithms.shared.settings import OptimizerSettings
from tfrl.config.fields import group
from tfrl.experience.replay import LoggedActions
from tfrl.networks.settings import NetworkSettings
from tfrl.spaces.action_spaces import Abilities


@dataclass(frozen=True)
class BcSettings:
    network: NetworkSettings = group(NetworkSettings)
    optimizer: OptimizerSettings = group(OptimizerSettings)


ALGORITHM = Algorithm(
    name="bc",
    settings=BcSettings,
    actions=Abilities(choices=True, amounts=True, masks=True),
    learner="tfrl.algorithms.bc.learner:BcLearner",
    presets={"bc": dict(steps=10_000)},
    defaults=defaults.OFFLINE,
    sampler=LoggedActions,
)
