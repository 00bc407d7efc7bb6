"""How a Q agent acts: while it trains, and in its export."""

from typing import Any

from tfrl.algorithms.declaration import Acted
from tfrl.algorithms.learner import Setup, Tensors
from tfrl.algorithms.q_learning.curiosity import Curiosity
from tfrl.algorithms.q_learning.q_function import QFunction
from tfrl.algorithms.q_learning.settings import QSettings
from tfrl.backend import tf
from tfrl.common.seeding import derive_seed
from tfrl.experience.carried import MEMORY
from tfrl.experience.transitions import DETOUR
from tfrl.losses.values import Gaussian
from tfrl.networks.choices import Choices
from tfrl.networks.encoder import Observed
from tfrl.networks.seeds import PooledSeed, Seed, StackedSeeds

_REFERENCE_STATES = 1024  # `novelty` is a rank among the `q_std` of so many recent states.
_SCALED_DOUBT = 10.0  # About a wholly new action's value, where the largest return is 10.


class QPolicy:
    def __init__(
        self, settings: QSettings, setup: Setup, q: QFunction, curiosity: Curiosity | None
    ) -> None:
        self._settings, self._setup, self._q, self._curiosity = settings, setup, q, curiosity
        self.reference_std = None
        if settings.has_uncertainty:
            self.reference_std = tf.Variable(tf.zeros(_REFERENCE_STATES), trainable=False)

    def act(self, observation: Observed, state: Tensors, seed: Seed) -> Acted:
        q, settings = self._q, self._settings.exploration
        noise = seed if self._settings.noisy else None
        if settings.exploration == "thompson":
            scores = self._thompson_values(observation, noise, state["episode_seed"])
        elif settings.exploration == "optimism":
            values = q.values(self._plausible(observation, noise), observation.mask)
            doubt = self._doubt(values, observation)
            scores = tf.reduce_mean(values, axis=0) + settings.optimism * doubt
        else:
            scores = tf.reduce_mean(q.returns.mean(q.head(q.online, observation)(noise)), axis=0)
        extras = {}
        if self._curiosity:
            episodes = state["episode_seed"]
            promise, is_detour = self._curiosity.detours(observation, episodes, seed / "detour")
            scores = tf.where(is_detour[:, None], promise, scores)
            extras[DETOUR] = tf.cast(is_detour, tf.float32)
        return Acted(
            q.choices.best(scores, observation.mask), self._next_memory(observation), extras
        )

    def predict(self, observation: Observed) -> Tensors:
        returns, parameters = self._q.returns, self._plausible(observation)
        to_raw = 1 / self._setup.reward_scale
        choices, mask = self._q.choices, observation.mask
        q = self._q.values(parameters, mask) * to_raw  # Without the offset, which would round it.
        mean = tf.reduce_mean(q, axis=0)
        values = mean
        if self._settings.advantage_learning:
            learnt = returns.mean(parameters)[0]
            values += self._q.widening(learnt, mask) * to_raw / choices.parts
        outputs = {"q_values": values + self._setup.return_offset}
        if self._settings.eval_rule == "vote":
            outputs["action"] = vote(q, choices, mask)
        else:
            outputs["action"] = choices.best(mean, mask)
        if isinstance(returns, Gaussian):
            outputs["noise_std"] = pooled_std(returns.std(parameters)) * to_raw
        if self.reference_std is not None:
            outputs["q_std"] = self._doubt(q, observation, to_raw)
            chosen = choices.shares(outputs["action"], q) * outputs["q_std"]
            outputs["novelty"] = rank(tf.reduce_sum(chosen, -1), self.reference_std)
        if self._settings.memory.width:
            outputs[MEMORY] = self._next_memory(observation)
        return outputs

    def _doubt(self, q: tf.Tensor, observation: Observed, unit: Any = 1.0) -> tf.Tensor:
        """Normalised layers agree too well on what they have never seen, so novelty is added."""
        if not self._curiosity:
            return spread(q)
        unseen = _SCALED_DOUBT * unit * self._curiosity.novelty(observation)
        return tf.sqrt(tf.square(spread(q)) + tf.square(unseen))

    def _next_memory(self, observation: Observed) -> tf.Tensor | None:
        torso = self._q.online.torso
        return torso.features_and_memory(observation)[1] if torso.recurrent else None

    def _plausible(self, observation: Observed, noise: Seed | None = None) -> tf.Tensor:
        """Every member under each of a fixed set of Monte Carlo draws, on the first axis."""
        head = self._q.head(self._q.online, observation)
        if not self._settings.is_monte_carlo:
            return head(noise)
        stream, samples = derive_seed(self._setup.seed, "samples"), self._settings.samples
        if self._settings.ensemble.members == 1:
            return head(StackedSeeds(stream, samples))
        return tf.concat([head(Seed(stream, i)) for i in range(samples)], axis=0)

    def _thompson_values(
        self, observation: Observed, noise: Seed | None, episode_seeds: tf.Tensor
    ) -> tf.Tensor:
        """Each environment's values under the member and the weights that its episode drew."""
        q, members = self._q, self._settings.ensemble.members

        def under_own_weights(row: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            return q.online.head(row[0][None, None], PooledSeed(0, row[1]))[:, 0]

        if self._settings.is_monte_carlo:
            pairs = q.online.torso(observation)[0], episode_seeds
            rows = tf.map_fn(under_own_weights, pairs, fn_output_signature=tf.float32)
            if (offset := q.offset(observation)) is not None:
                rows += tf.transpose(offset, [1, 0, 2, 3])
        else:
            rows = tf.transpose(q.head(q.online, observation)(noise), [1, 0, 2, 3])
        member = tf.one_hot(episode_seeds % members, members)
        return tf.reduce_sum(q.returns.mean(rows) * member[:, :, None], axis=1)


def spread(q: tf.Tensor) -> tf.Tensor:
    """The standard deviation over `[functions, ...]`, with Bessel's correction."""
    deviations = q - tf.reduce_mean(q, axis=0)
    return tf.sqrt(tf.reduce_sum(tf.square(deviations), axis=0) / (q.shape[0] - 1))


def pooled_std(std: tf.Tensor) -> tf.Tensor:
    """The root of the functions' mean variance."""
    return tf.sqrt(tf.reduce_mean(tf.square(std), axis=0))


def vote(q: tf.Tensor, choices: Choices, mask: tf.Tensor | None) -> tf.Tensor:
    """The action that most functions prefer. The mean breaks a tie."""
    votes = tf.reduce_sum(tf.sign(choices.shares(choices.best(q, mask), q)), axis=0)
    return choices.best(tf.reduce_mean(q, axis=0), votes == choices.highest(votes, None))


def rank(values: tf.Tensor, reference: tf.Tensor) -> tf.Tensor:
    """The share of `reference` below each value. TensorFlow Lite has no searchsorted."""
    return tf.reduce_mean(tf.cast(reference[None] < values[:, None], tf.float32), axis=1)
