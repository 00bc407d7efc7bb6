"""What an algorithm declares about itself. The rest of tfrl knows nothing else of it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.experience.buffer import Extras
from tfrl.experience.replay import Replay
from tfrl.experience.sampler import Sampler
from tfrl.spaces.action_spaces import Abilities
from tfrl.spaces.actions import Actions

# Settings by name. A value may be a rule, which works it out from the others and from the task.
Preset = Mapping[str, Any]
LONG_EPISODE = 2_000  # Steps. Beyond this, its length limits the number of copies.
REACH = "reach"  # An extra of this name is not stored, but tells the noise its scale.


@dataclasses.dataclass(frozen=True)
class Task:
    """What a rule may know of a task, besides the other settings. That never includes its name."""

    observation_kind: str = "vector"  # Or "board", "image" or "atari".
    has_only_categories: bool = False  # Every leaf of the observation is discrete.
    action_size: int = 1  # Choices, or dimensions.
    time_limit: int | None = None  # In steps, if the environment declares one.
    random_episode: int = 0  # Otherwise, the length of one, if it was seen to end.
    duel_moves: int = 0  # Of a random game, if it is one for negamax.


class Acted(NamedTuple):
    """What acting gives, for each environment: tensors from a learner, and arrays on the host."""

    action: Any
    memory: Any = None  # A recurrent policy meets its next observation with this.
    extras: Mapping[str, Any] = {}  # Stored with the step. The algorithm declares their names.


class Noise(Protocol):
    """Exploration that is added on the host to the actions that the networks propose."""

    state: Arrays  # What a checkpoint keeps of it.

    def perturb(self, proposed: np.ndarray, reach: Any, rng: np.random.Generator) -> np.ndarray:
        """`reach` is the share of its bounds over which each amount usually lies."""

    def end_episodes(self, ended: np.ndarray) -> None: ...

    def metrics(self) -> dict[str, float]: ...


@dataclasses.dataclass(frozen=True)
class Algorithm:
    name: str
    settings: type  # A frozen dataclass, which the functions below receive.
    actions: Abilities
    learner: str  # `module:Class`, by name so that TensorFlow is imported only when it is needed.
    presets: Mapping[str, Preset]  # By the name of the agent.
    recommended: str | None = None  # The preset that --agent=auto takes for such actions.
    # What lies under every preset, for each `observation_kind` of a task.
    defaults: Mapping[str, Preset] = dataclasses.field(default_factory=dict)
    for_teams: Preset = dataclasses.field(default_factory=dict)  # Over those, on vectors.
    for_duels: Preset = dataclasses.field(default_factory=dict)  # On vectors and boards.
    sampler: type[Sampler] = Replay
    extras: Callable[[Any], Extras] = lambda settings: {}
    noise: Callable[[Any, Actions, int], Noise | None] = lambda settings, actions, num_envs: None
    # The share of actions that are wholly random at a step, if it explores that way.
    epsilon: Callable[[Any, int], float | None] = lambda settings, step: None
    narrows_amounts: bool = False  # Its learner works in the units of `setup.reach`.
    # A run's actors scale these settings, so that some explore more than others.
    exploration_settings: tuple[str, ...] = ()
