"""All that an agent is built from. This file does not import TensorFlow."""

import dataclasses
from collections.abc import Callable
from typing import Any

from tfrl.algorithms import AGENTS
from tfrl.algorithms.declaration import Algorithm
from tfrl.algorithms.shared.settings import OptimizerSettings
from tfrl.backend.settings import DeviceSettings
from tfrl.config.fields import NOT_NEGATIVE, POSITIVE, Condition, derived, setting
from tfrl.experience.sampler import Sampler
from tfrl.networks.settings import InputSettings
from tfrl.spaces.interface import Interface

_WARMS_UP = Condition("agents with replay", lambda c: c.applies("warmup_steps"))
_HOLDING = Condition("runs with longest_hold_steps above 1", lambda c: c.longest_hold_steps > 1)


# fmt: off
@dataclasses.dataclass(frozen=True)
class HoldSettings:
    """Random actions"""

    longest_hold_steps: int = setting(1, "A random action, in warm-up or by epsilon, is held for 1 to this many steps.", POSITIVE, only=_WARMS_UP)
    hold_until_step: int = derived(lambda c: c.steps // 10, "After this step none is held. Default: a tenth of steps.", NOT_NEGATIVE, only=_HOLDING, resumable=True)
# fmt: on


@dataclasses.dataclass(frozen=True)
class AgentSpec:
    agent: str
    settings: Any  # Those that its algorithm declares.
    sampler: Sampler
    optimizer: OptimizerSettings
    holding: HoldSettings
    inputs: InputSettings
    device: DeviceSettings
    interface: Interface
    own_torso: Callable[..., Any] | None
    seed: int
    num_envs: int
    sources: int  # Batches of `num_envs` environments: one, or one for each actor.
    warms_up_at_random: bool

    @property
    def algorithm(self) -> Algorithm:
        return AGENTS[self.agent]
