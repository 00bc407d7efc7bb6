"""Exploration that needs no rewards, and so cannot be misled by their size."""

import dataclasses

from tfrl.algorithms.learner import Batch, Guide, Setup, Tensors
from tfrl.algorithms.q_learning.settings import CuriositySettings
from tfrl.algorithms.shared.optimization import Optimizer
from tfrl.algorithms.shared.settings import OptimizerSettings
from tfrl.backend import tf
from tfrl.experience.transitions import DETOUR
from tfrl.losses.values import squared, td_target
from tfrl.networks.encoder import Observed
from tfrl.networks.models import QNetwork
from tfrl.networks.seeds import Seed
from tfrl.networks.settings import NetworkSettings

_NETWORK = NetworkSettings(hidden_sizes=(64, 64), output_initializer="glorot")
_CODE_SIZE = 16
# Errors up to the first are those of any fit. From the second on, an action is wholly new.
_FAMILIAR, _NEW = 0.2, 0.6
_DISCOUNT = 0.97  # On top of gamma, so that the nearest novelty comes first, and errors fade.
_WORTH_A_DETOUR = 0.1
_WHIM = 0.2  # Without it all copies of an environment would make the same detour.
# The share of random actions where nothing is new. The value of an action that has become rare in
# replay drifts, and its novelty would not show that.
_REVISITS = 0.2
_VALUE_WEIGHT = 4.0
_GAIN_SPEED = 0.01
_EPISODE_SEEDS = 2**31


class Curiosity:
    """A network learns to copy a frozen random one's code for each action that has been taken.

    What it gets wrong is the novelty (Burda et al. 2019): near 0 within the data, near 1 beside it,
    and growing with the distance, since the frozen network has no normalisation. A further output
    learns the highest novelty that an action can lead to.
    """

    def __init__(self, settings: CuriositySettings, setup: Setup) -> None:
        self._first_seed = round((1 - settings.curiosity) * _EPISODE_SEEDS)
        self._last_update = round(setup.updates_until(settings.curiosity_until_step))
        self._choices, self._is_curious = setup.choices, tf.Variable(1.0, trainable=False)
        learning = setup.blueprint("curiosity", dataclasses.replace(_NETWORK, layer_norm=True))
        self._network = QNetwork(learning, setup.action_size, _CODE_SIZE + 1)
        self._frozen = QNetwork(setup.blueprint("codes", _NETWORK), setup.action_size, _CODE_SIZE)
        # The codes' mean square, which is far below 1 for one-hot inputs.
        self._power = tf.Variable(1.0, trainable=False)
        untaught = dataclasses.replace(setup, guide=Guide())  # A teacher has no say in novelty.
        # With weight decay it would forget rare states, and go back to them for ever.
        self._optimizer = Optimizer(OptimizerSettings(), untaught, self._network)
        self.weights = {
            "curiosity": self._network,
            "codes": self._frozen,
            "code_power": self._power,
        }
        self.training_state = {
            "curiosity_optimizer": self._optimizer.state,
            "is_curious": self._is_curious,
        }

    def novelty(self, observation: Observed) -> tf.Tensor:
        """`[batch, options]`"""
        return tf.sqrt(self._errors(self._network(observation)[0], self._frozen(observation)[0]))

    def detours(
        self, observation: Observed, episode_seeds: tf.Tensor, seed: Seed
    ) -> tuple[tf.Tensor, ...]:
        """Each option's score, and the rows that are to act on that in place of their values."""
        scores = self._scores(observation)
        whims = seed.uniform(scores.shape)
        is_worth_it = self._highest(scores, observation) > _WORTH_A_DETOUR
        revisits = (seed / "revisit").uniform(is_worth_it.shape) < _REVISITS
        is_curious = (episode_seeds >= self._first_seed) & (self._is_curious > 0)
        scores = tf.where(is_worth_it[:, None], scores * (1 - _WHIM * whims), whims)
        return scores, is_curious & (is_worth_it | revisits)

    def update(self, batch: Batch, count: tf.Tensor) -> Tensors:
        self._is_curious.assign(tf.cast(count < self._last_update, tf.float32))
        codes, following = self._frozen(batch.observation)[0], batch.next_observation
        speed = tf.maximum(1 / tf.cast(count, tf.float32), _GAIN_SPEED)
        self._power.assign_add(speed * (tf.reduce_mean(tf.square(codes)) - self._power))
        ahead = self._highest(self._scores(following), following)
        target = td_target(0.0, _DISCOUNT * tf.abs(batch.discount), tf.nn.relu(ahead))[:, None]
        with tf.GradientTape() as tape:
            outputs = self._network(batch.observation, training=True)[0]
            losses = self._errors(outputs, codes) / 2
            losses += _VALUE_WEIGHT * squared(target - outputs[..., -1])
            taken = tf.reduce_sum(losses * self._choices.shares(batch.action), axis=1)
            loss = tf.reduce_mean(batch.weight * taken)
        self._optimizer.step(tape, loss)
        return {"detours": tf.reduce_mean(batch.extras[DETOUR])}

    def _errors(self, outputs: tf.Tensor, codes: tf.Tensor) -> tf.Tensor:
        standard = codes * tf.math.rsqrt(self._power + 1e-12)
        return tf.reduce_mean(tf.square(outputs[..., :-1] - standard), axis=-1)

    def _scores(self, observation: Observed) -> tf.Tensor:
        outputs = self._network(observation)[0]
        novelty = tf.sqrt(self._errors(outputs, self._frozen(observation)[0]))
        return tf.minimum(
            tf.maximum((novelty - _FAMILIAR) / (_NEW - _FAMILIAR), outputs[..., -1]), 1.0
        )

    def _highest(self, scores: tf.Tensor, observation: Observed) -> tf.Tensor:
        return tf.reduce_max(self._choices.by_part(scores, observation.mask), axis=[1, 2])
