"""Implicit Q-learning (Kostrikov et al. 2022), which never values an action that was not logged."""

from dataclasses import dataclass

from tfrl.algorithms.declaration import Algorithm
from tfrl.algorithms.shared import defaults
from tfrl.algorithms.shared.settings import ImitationSettings, TargetSettings
from tfrl.config.fields import POSITIVE, Limits, group, setting
from tfrl.experience.replay import Logged
from tfrl.spaces.action_spaces import Abilities


# fmt: off
@dataclass(frozen=True)
class IqlSettings:
    """IQL"""

    expectile: float = setting(0.8, "A state's value is the mean of its logged actions' at 0.5, and nears their best towards 1.", Limits("from 0.5 to below 1", lambda x: 0.5 <= x < 1))
    selectivity: float = setting(3.0, "A logged action is copied with the weight exp(this times its advantage, in standard deviations).", POSITIVE)
    imitation: ImitationSettings = group(ImitationSettings)
    targets: TargetSettings = group(TargetSettings)
# fmt: on


ALGORITHM = Algorithm(
    name="iql",
    settings=IqlSettings,
    actions=Abilities(choices=True, amounts=True, masks=True),
    learner="tfrl.algorithms.iql.learner:IqlLearner",
    presets={"iql": dict(steps=30_000)},
    recommended="iql",
    defaults=defaults.OFFLINE,
    sampler=Logged,
)
