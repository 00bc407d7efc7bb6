"""What an algorithm's learner gets and gives. Observations reach it already encoded."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from tfrl.algorithms.declaration import Acted
from tfrl.backend import tf
from tfrl.common.seeding import generator
from tfrl.losses.values import Tail
from tfrl.networks.choices import Choices
from tfrl.networks.encoder import Observed
from tfrl.networks.models import Blueprint
from tfrl.networks.seeds import Seed
from tfrl.networks.settings import NetworkSettings
from tfrl.networks.torsos import TorsoSpec
from tfrl.networks.units import Reach
from tfrl.spaces.actions import Actions

Tensors = dict[str, tf.Tensor]
# A training variable of this name is filled with the chosen action's `q_std` in recent states.
REFERENCE_STD = "reference_std"


class Guide:
    """A run that imitates a teacher replaces `pulled` before any update is traced."""

    def __init__(self) -> None:
        # From an optimiser's variables, their gradients and the update's number, to new gradients.
        self.pulled: Callable[..., list[tf.Tensor]] = lambda variables, gradients, update: gradients


@dataclasses.dataclass(frozen=True)
class Setup:
    """What a learner is built from, besides its algorithm's settings."""

    seed: int
    actions: Actions
    torso: TorsoSpec
    # A batch's returns are the user's, less the offset, times the scale. Under `auto` these two
    # and the tail's steepness are variables.
    reward_scale: Any
    return_offset: Any
    tail: Tail
    reach: Reach | None  # For an algorithm that narrows its amounts.
    updates_until: Callable[[int], float]  # From a step to the gradient steps before it.
    uses_xla: bool
    guide: Guide = dataclasses.field(default_factory=Guide)

    @property
    def action_size(self) -> int:
        """Options and amounts together."""
        return self.actions.size

    @property
    def choices(self) -> Choices:
        return Choices(self.actions.choices, is_scalar=not self.actions.shape)

    def scaled(self, value: Any, auto: float | None = None) -> Any:
        """A setting that has the unit of rewards, in a batch's units. `auto` is in those already.

        Call this inside a traced function.
        """
        return auto if isinstance(value, str) else value * self.reward_scale

    def in_user_units(self, value: tf.Tensor) -> tf.Tensor:
        return value / self.reward_scale + self.return_offset

    def blueprint(self, name: str, settings: NetworkSettings, **options: Any) -> Blueprint:
        """Each name has its own stream of initial weights."""
        return Blueprint(settings, self.torso, generator(self.seed, "weights", name), **options)


class Batch(NamedTuple):
    observation: Observed
    action: tf.Tensor
    reward: tf.Tensor  # [batch], summed over the steps that the transition spans.
    discount: tf.Tensor  # [batch]: gamma ** steps, or 0 after a termination. Negamax signs it.
    next_observation: Observed
    extras: Tensors  # The fields that the algorithm declared.
    replay_size: tf.Tensor  # A scalar.
    highest_return: Any = math.inf  # A scalar: none can be higher, with the rewards seen so far.
    # A scalar, for amounts beside outsized losses: one such loss outweighs all rewards in replay.
    decisive_loss: Any = None
    weight: Any = 1.0  # [batch], from prioritised replay.


class Update(NamedTuple):
    metrics: Tensors  # Scalars.
    priorities: tf.Tensor  # [batch]


class Learner(Protocol):
    """Built as `Class(settings, setup)`. One with recurrent layers also has a `memory_width`.

    One that can imitate has `preferences(observation, training)`, which gives `[batch, size]`: each
    option's logit, and then each amount.
    """

    # Models and variables by name. `target_x` is a slow copy of `x`.
    weights: Mapping[str, Any]
    acting_weights: tuple[str, ...]  # Those of them that `act` needs.
    training_state: Mapping[str, Any]  # What a resume needs and a warm start does not.

    def update(self, batch: Batch, seed: Seed, count: tf.Tensor) -> Update:
        """One gradient step, the `count`th from 1, with its target update."""

    def act(self, observation: Observed, state: Tensors, seed: Seed) -> Acted:
        """Actions for training, before the host adds its noise.

        `state` has each environment's `episode_seed`. Its memory comes with the observation.
        """

    def predict(self, observation: Observed) -> Tensors:
        """The deterministic outputs of an export, each leading with the batch axis.

        A recurrent policy adds its next `memory`.
        """
