"""PPO's actor and critic, and its update: all the epochs of one rollout."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfrl.algorithms.declaration import Acted
from tfrl.algorithms.learner import Batch, Setup, Tensors, Update
from tfrl.algorithms.ppo import PpoSettings
from tfrl.algorithms.shared.optimization import Optimizer, repeat
from tfrl.algorithms.shared.policies import ActionDistribution
from tfrl.algorithms.shared.rollouts import RolloutValues, is_followed, rows_of
from tfrl.backend import keras, tf
from tfrl.experience.carried import MEMORY
from tfrl.losses.policies import clipped_surrogate, generalized_advantages, probability_ratio
from tfrl.losses.values import huber, td_target
from tfrl.networks.encoder import Observed, as_observed
from tfrl.networks.layers import add_weight
from tfrl.networks.models import MLP
from tfrl.networks.seeds import Seed

_LARGEST_ERROR = 100.0  # Beyond it an error counts linearly, or one fine would stall the critic.
_MOST_LEEWAY = 20.0  # A rare loss gets through the clip on gradients, but a wild ratio does not.
_PER_MINIBATCH = (
    "loss",
    "policy_loss",
    "entropy",
    "approximate_kl",
    "clipped_share",
    "gradient_norm",
)
_PER_ROLLOUT = ("td_error", "q_mean", "q_max", "explained_variance")


class ActorAndCritic(keras.Model):
    """Each has its own layers, unless they read pictures, where those are most of the work."""

    def __init__(self, settings: PpoSettings, setup: Setup) -> None:
        super().__init__()
        self._actions, sizes = setup.actions, settings.network.hidden_sizes
        blueprint = setup.blueprint("ppo", settings.network, memory=settings.memory)
        count = 2 if settings.observation_kind == "vector" else 1
        self.torsos = [blueprint.torso(chooses=index == 0) for index in range(count)]
        outputs = self.torsos[0].pointer.outputs if self.torsos[0].pointer else setup.action_size
        shared = sizes if len(self.torsos) == 1 else ()
        self.trunk = MLP(blueprint, self.torsos[0].width, shared)
        self.actor = MLP(blueprint, self.trunk.width, sizes[len(shared) :], outputs)
        self.critic = MLP(blueprint, self.trunk.width, sizes[len(shared) :], 1)
        self._value, self.log_std = setup.tail.value, 0.0
        if amounts := setup.actions.amounts:
            self.log_std = add_weight(
                self, "log_std", np.full(amounts, math.log(settings.initial_std))
            )
        self.memory_width = len(self.torsos) * settings.memory.width
        self.built = True

    def call(
        self, observed: Observed, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
        """The actor's outputs, the values, and the memory after each row."""
        observed, memories = as_observed(observed), [None] * len(self.torsos)
        if self.memory_width:
            memories = tf.split(observed.memory, len(self.torsos), axis=1)
        features, after = zip(
            *(
                torso.features_and_memory(observed._replace(memory=memory), training)
                for torso, memory in zip(self.torsos, memories, strict=True)
            ),
            strict=True,
        )
        pointer = self.torsos[0].pointer
        hidden = [self.trunk(pointer.context(x) if pointer else x) for x in features]
        outputs = self.actor(hidden[0])
        outputs = pointer.scores(features[0], outputs[..., None])[..., 0] if pointer else outputs
        memory = tf.concat(after, axis=1) if self.memory_width else None
        return outputs[0], self._value(self.critic(hidden[-1])[0, :, 0]), memory

    def distribution(self, outputs: tf.Tensor, observed: Observed) -> ActionDistribution:
        return ActionDistribution(self._actions, outputs, self.log_std, observed.mask)


class _Targets(NamedTuple):
    old_log_probability: tf.Tensor
    advantage: tf.Tensor
    value: tf.Tensor


def _critic_fit(targets: _Targets) -> tf.Tensor:
    """The metrics of `_PER_ROLLOUT`."""
    missed, total = map(tf.math.reduce_variance, (targets.advantage, targets.value))
    error, values = tf.reduce_mean(tf.abs(targets.advantage)), targets.value - targets.advantage
    explained = 1 - missed / (total + 1e-12)
    return tf.stack([error, tf.reduce_mean(values), tf.reduce_max(values), explained])


class PpoLearner:
    acting_weights = ("actor_critic",)

    def __init__(self, settings: PpoSettings, setup: Setup) -> None:
        self._settings, self._setup = settings, setup
        self.network = ActorAndCritic(settings, setup)
        self._optimizer = Optimizer(settings.optimizer, setup, self.network)
        self.weights = {"actor_critic": self.network}
        self.training_state = {"optimizer": self._optimizer.state}
        self.memory_width = self.network.memory_width

    def update(self, batch: Batch, seed: Seed, count: tf.Tensor) -> Update:
        minibatches = batch.extras["minibatches"]  # [epochs, minibatches, sequences, steps]
        epochs, per_epoch, *_ = minibatches.shape
        rollout = self._as_sequences(batch.observation, batch.extras["follows"])
        old, estimate = self._old_log_probability(batch, rollout), self.estimator(batch, rollout)

        def epoch(index: tf.Tensor) -> tf.Tensor:
            targets = _Targets(old, *estimate())
            # Over the whole rollout: in a minibatch, a rare large loss would shrink itself.
            centred = targets.advantage - tf.reduce_mean(targets.advantage)
            spread = tf.sqrt(tf.reduce_mean(tf.square(centred)))
            standard = targets._replace(advantage=centred / (spread + 1e-8))
            means = repeat(
                per_epoch,
                lambda i: self._step(batch, minibatches[index, i], standard),
                len(_PER_MINIBATCH),
            )
            # The critic is judged before it has been fitted to this rollout.
            fit = _critic_fit(targets) * tf.where(index == 0, float(epochs), 0.0)
            return tf.concat([means, fit], axis=0)

        names = _PER_MINIBATCH + _PER_ROLLOUT
        means = tf.unstack(repeat(epochs, epoch, len(names)))
        return Update(dict(zip(names, means, strict=True)), tf.zeros_like(batch.reward))

    def estimator(
        self, batch: Batch, rollout: Observed
    ) -> Callable[[], tuple[tf.Tensor, tf.Tensor]]:
        """A function that gives advantages and the critic's targets, by the critic as it is then.

        A truncated row keeps its discount, so it bootstraps, but no later row adds to it.
        """
        decay = self._settings.gae_lambda * batch.discount * is_followed(batch)
        without_memory = None if self.memory_width else RolloutValues(batch)

        def estimate() -> tuple[tf.Tensor, tf.Tensor]:
            if without_memory:
                values, next_values = without_memory(lambda x: self.network(x)[1])
            else:
                _, values, memory = self.network(rollout)
                _, next_values, _ = self.network(batch.next_observation._replace(memory=memory))
            td_errors = td_target(batch.reward, batch.discount, next_values) - values
            advantages = generalized_advantages(td_errors, decay)
            return advantages, advantages + values

        return estimate

    def act(self, observation: Observed, state: Tensors, seed: Seed) -> Acted:
        outputs, _, memory = self.network(observation)
        distribution = self.network.distribution(outputs, observation)
        action = distribution.sample(seed)
        return Acted(action, memory, {"log_probability": distribution.log_probability(action)})

    def predict(self, observation: Observed) -> Tensors:
        outputs, values, memory = self.network(observation)
        named = self.network.distribution(outputs, observation).outputs()
        named["value"] = self._setup.in_user_units(values)
        return named if memory is None else named | {MEMORY: memory}

    def preferences(self, observation: Observed, training: bool) -> tf.Tensor:
        return self.network(observation, training=training)[0]

    def _old_log_probability(self, batch: Batch, rollout: Observed) -> tf.Tensor:
        """An action that the policy did not choose counts as chosen by the present one."""
        acted = batch.extras["log_probability"]
        is_missing = tf.math.is_nan(acted)

        def completed() -> tf.Tensor:
            distribution = self.network.distribution(self.network(rollout)[0], rollout)
            return tf.where(is_missing, distribution.log_probability(batch.action), acted)

        return tf.cond(tf.reduce_any(is_missing), completed, lambda: acted)

    def _step(self, batch: Batch, sequences: tf.Tensor, targets: _Targets) -> tf.Tensor:
        settings, rows = self._settings, tf.reshape(sequences, [-1])
        observed, action, (old, advantage, value_target) = rows_of(
            (batch.observation, batch.action, targets), rows
        )
        follows = tf.gather(tf.reshape(batch.extras["follows"], [-1]), sequences)
        observed = self._as_sequences(observed, follows)
        with tf.GradientTape() as tape:
            outputs, values, _ = self.network(observed, training=True)
            distribution = self.network.distribution(outputs, observed)
            log_ratio = distribution.log_probability(action) - old
            policy_loss = tf.reduce_mean(
                clipped_surrogate(log_ratio, advantage, settings.clip_range)
            )
            errors = (value_target - values) / (self._setup.tail.slope(values) * _LARGEST_ERROR)
            value_loss = 2 * _LARGEST_ERROR**2 * tf.reduce_mean(huber(errors))
            entropy = tf.reduce_mean(distribution.entropy())
            loss = policy_loss + settings.value_weight * value_loss
            if settings.entropy_weight:
                loss -= settings.entropy_weight * entropy
            loss = self._optimizer.penalized(loss)
        norm = self._optimizer.step(
            tape, loss, leeway=tf.minimum(self._setup.tail.steepness, _MOST_LEEWAY)
        )
        change = probability_ratio(log_ratio) - 1
        clipped = tf.reduce_mean(tf.cast(tf.abs(change) > settings.clip_range, tf.float32))
        return tf.stack(
            [loss, policy_loss, entropy, tf.reduce_mean(change - log_ratio), clipped, norm]
        )

    def _as_sequences(self, observed: Observed, follows: tf.Tensor) -> Observed:
        """Each sequence starts from its stored memory."""
        return observed._replace(follows=tf.pad(follows[:, 1:], [[0, 0], [1, 0]]))
