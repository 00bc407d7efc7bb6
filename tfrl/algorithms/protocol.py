"""What the learner needs of an algorithm. Observations arrive already encoded."""

from typing import Any, NamedTuple, Protocol

from tfrl.backend import tf
from tfrl.networks.seeds import Seed


class Batch(NamedTuple):
    observation: tf.Tensor
    action: tf.Tensor
    reward: tf.Tensor  # [batch], summed over the steps that the transition spans.
    discount: tf.Tensor  # [batch]: gamma ** steps, or 0 after a termination.
    next_observation: tf.Tensor
    weight: Any = 1.0  # [batch], from prioritised replay.
    mask: Any = None  # [batch, members]
    replay_size: Any = None  # A scalar, for Bayesian networks.


class Update(NamedTuple):
    metrics: dict[str, tf.Tensor]  # Scalars, in the order of `metric_names`.
    priorities: tf.Tensor  # [batch]


class Algorithm(Protocol):
    metric_names: tuple[str, ...]
    # Lists of variables by name, which is how a checkpoint stores them.
    weights: dict[str, list[tf.Variable]]
    training_state: dict[str, list[tf.Variable]]

    def update(self, batch: Batch, seed: Seed, count: tf.Tensor) -> Update:
        """One gradient step, the `count`th from 1, with its target update."""

    def explore(self, observation: tf.Tensor, seed: Seed, episode_draws: tf.Tensor) -> tf.Tensor:
        """Actions for training, before the host adds epsilon or action noise."""

    def predict(self, observation: tf.Tensor) -> dict[str, tf.Tensor]:
        """The deterministic outputs of an export, each leading with the batch axis."""
