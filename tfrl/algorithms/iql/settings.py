from dataclasses import dataclass

from tfrl.algorithms.shared.settings import OptimizerSettings, TargetSettings
from tfrl.config.fields import POSITIVE, Limits, group, setting
from tfrl.networks.settings import NetworkSettings


# fmt: off
@dataclass(frozen=True)
class IqlSettings:
    """IQL"""

    expectile: float = setting(0.8, "A state's value is the mean of its logged actions' at 0.5, and nears their best towards 1.", Limits("from 0.5 to below 1", lambda x: 0.5 <= x < 1))
    selectivity: float = setting(3.0, "A logged action is copied with the weight exp(this times its advantage, in standard deviations).", POSITIVE)
    network: NetworkSettings = group(NetworkSettings)
    optimizer: OptimizerSettings = group(OptimizerSettings)
    targets: TargetSettings = group(TargetSettings)
# fmt: on
