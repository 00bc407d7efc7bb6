from dataclasses import dataclass

from tfrl.algorithms.shared.settings import OptimizerSettings
from tfrl.config.fields import FRACTION, NOT_NEGATIVE, POSITIVE, group, setting
from tfrl.networks.settings import MemorySettings, NetworkSettings


# fmt: off
@dataclass(frozen=True)
class PpoSettings:
    """PPO"""

    clip_range: float = setting(0.2, "How far an action's probability may move from the rollout's, as a ratio.", POSITIVE)
    gae_lambda: float = setting(0.95, "Advantages rest on the critic at 0, and on the rewards at 1.", FRACTION)
    entropy_weight: float = setting(0.0, "Weight of the policy's entropy, beside advantages of spread 1.", NOT_NEGATIVE)
    value_weight: float = setting(0.5, "Weight of the critic's squared error.", POSITIVE)
    initial_std: float = setting(0.6, "Of continuous actions, which run from -1 to 1.", POSITIVE)
    network: NetworkSettings = group(NetworkSettings)
    memory: MemorySettings = group(MemorySettings)
    optimizer: OptimizerSettings = group(OptimizerSettings)
    observation_kind: str = "vector"  # No setting, but a fact about the task.
# fmt: on
