"""All that an agent is built from. This file does not import TensorFlow."""

import dataclasses
from collections.abc import Callable
from typing import Any

from tfrl.agents.settings import HoldSettings
from tfrl.algorithms import AGENTS
from tfrl.algorithms.declaration import Algorithm
from tfrl.algorithms.shared.settings import OptimizerSettings
from tfrl.backend.settings import DeviceSettings
from tfrl.experience.settings import ExperienceSettings
from tfrl.networks.settings import InputSettings
from tfrl.spaces.interface import Interface


@dataclasses.dataclass(frozen=True)
class AgentSpec:
    agent: str
    settings: Any  # Those that its algorithm declares.
    experience: ExperienceSettings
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
