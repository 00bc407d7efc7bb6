"""The update of every Q agent."""

from typing import Any

from tfrl.algorithms.learner import REFERENCE_STD, Batch, Setup, Tensors, Update
from tfrl.algorithms.q_learning.curiosity import Curiosity
from tfrl.algorithms.q_learning.policy import QPolicy
from tfrl.algorithms.q_learning.q_function import QFunction
from tfrl.algorithms.q_learning.settings import BayesianSettings, QSettings
from tfrl.algorithms.shared.optimization import Optimizer, move_targets, value_metrics
from tfrl.backend import distributions, tf
from tfrl.config.fields import AUTO
from tfrl.losses.values import Gaussian, Outcome, td_target
from tfrl.networks.encoder import Observed
from tfrl.networks.layers import NoisyDense, VariationalDense
from tfrl.networks.seeds import Seed

_SCALED_GAP = 0.03  # In imitation, an action whose value is this much higher is e times as likely.


class QLearner:
    acting_weights = ("q", "prior", "curiosity", "codes", "code_power", "is_curious")

    def __init__(self, settings: QSettings, setup: Setup) -> None:
        self._settings, self._tail = settings, setup.tail
        self.q = q = QFunction(settings, setup)
        self._curiosity = Curiosity(settings.curious, setup) if settings.curious.curiosity else None
        policy = QPolicy(settings, setup, q, self._curiosity)
        self.act, self.predict = policy.act, policy.predict
        members = settings.ensemble.members
        self._optimizer = Optimizer(settings.optimizer, setup, q.online, members=members)
        self.weights, self.memory_width = q.models, settings.memory.width
        self.training_state = {
            "optimizer": self._optimizer.state,
            REFERENCE_STD: policy.reference_std,
        }
        if self._curiosity:
            self.weights = self.weights | self._curiosity.weights
            self.training_state |= self._curiosity.training_state
        self._noisy = [x for x in q.online.submodules if isinstance(x, NoisyDense)]
        self._variational = [x for x in q.online.submodules if isinstance(x, VariationalDense)]
        self._weight_prior = settings.bayesian and weight_prior(settings.posterior)

    def update(self, batch: Batch, seed: Seed, count: tf.Tensor) -> Update:
        settings, q, returns = self._settings, self.q, self.q.returns
        next_return = self._next_return(batch.next_observation, seed)
        if settings.advantage_learning:
            next_return = tf.minimum(next_return, batch.highest_return)
        weight = batch.weight  # [batch], or with masks [members, batch]
        if "bootstrap_mask" in batch.extras:
            weight = weight * tf.transpose(batch.extras["bootstrap_mask"])
        with tf.GradientTape() as tape:
            head = q.head(q.online, batch.observation, training=True)
            outputs = [head(seed / "online" / sample) for sample in range(settings.train_samples)]
            samples = [q.select(x, batch.action) for x in outputs]
            widening = self._widening(outputs[0], batch) if settings.advantage_learning else 0.0
            outcome = Outcome(batch.reward - widening, batch.discount, next_return)
            # The mean of each sample's loss. The loss of their mean would let their errors cancel.
            losses = [returns.loss(x, outcome) for x in samples]
            row_loss = tf.reduce_mean(losses, axis=0)
            loss = tf.reduce_sum(tf.reduce_mean(weight * row_loss, axis=1))  # Sums the members.
            loss, metrics = self._regularized(loss, samples[0], batch.replay_size, seed)
        # A rare large loss must count in full, or values would be too high.
        gradient_norm = self._optimizer.step(tape, loss, leeway=self._tail.steepness)
        if settings.target_network:
            move_targets(settings.targets, count, (q.target, q.online))

        value = returns.mean(samples[0]) + widening
        target = td_target(batch.reward, batch.discount, returns.mean(next_return))
        error = tf.abs(target - value)
        metrics |= value_metrics(loss, error, value, gradient_norm) | self._diagnostics(target)
        if self._curiosity:
            metrics |= self._curiosity.update(batch, count)
        is_distribution = settings.returns.head in ("categorical", "quantile")
        priorities = row_loss if is_distribution else error / self._tail.slope(value)
        return Update(metrics, tf.reduce_mean(priorities, axis=0))

    def preferences(self, observation: Observed, training: bool) -> tf.Tensor:
        outputs = self.q.head(self.q.online, observation, training)(None)
        return tf.reduce_mean(self.q.returns.mean(outputs), axis=0) / _SCALED_GAP

    def _widening(self, outputs: tf.Tensor, batch: Batch) -> tf.Tensor:
        """What advantage learning takes off each reward."""
        values = self.q.returns.mean(tf.stop_gradient(outputs))[0]
        widening = self.q.widening(values, batch.observation.mask)
        return tf.reduce_sum(widening * self.q.choices.shares(batch.action), axis=1)

    def _next_return(self, observation: Observed, seed: Seed) -> tf.Tensor:
        """Each member's greedy next return.

        Samples are what is fitted. A target that is not their mean would shift them a little with
        each copy, without bound.
        """
        q, noisy = self.q, self._settings.noisy
        sample = None if self._settings.has_an_exact_mean else seed / "target"
        valued = choosing = q.head(q.target, observation)(sample)
        if self._settings.double:
            choosing = q.head(q.online, observation)(seed / "choice" if noisy else None)
        if self._settings.ensemble.shared_target:
            valued, choosing = _pooled(valued), _pooled(choosing)
        return q.select(valued, q.choices.best(q.returns.mean(choosing), observation.mask))

    def _regularized(
        self, loss: tf.Tensor, chosen: tf.Tensor, replay_size: tf.Tensor, seed: Seed
    ) -> tuple[tf.Tensor, Tensors]:
        settings, loss = self._settings, self._optimizer.penalized(loss)
        if not settings.bayesian:
            return loss, {}
        layers = enumerate(self._variational)
        kl = tf.add_n(
            [layer.divergence(self._weight_prior, seed / "kl" / i) for i, layer in layers]
        )
        given, returns = settings.posterior.kl_weight, self.q.returns
        kl_weight: Any = 1 / replay_size if given in (None, AUTO) else given
        if given == AUTO and isinstance(returns, Gaussian):
            typical_std = tf.exp(tf.reduce_mean(tf.math.log(returns.std(chosen))))
            kl_weight *= tf.stop_gradient(typical_std ** (2 * settings.returns.nll_beta))
        return loss + settings.posterior.posterior_temperature * kl_weight * kl, {"kl": kl}

    def _diagnostics(self, target: tf.Tensor) -> Tensors:
        metrics = {}
        if self._noisy:
            sigmas = [tf.reduce_mean(tf.abs(layer.kernel_sigma)) for layer in self._noisy]
            metrics["noisy_sigma"] = tf.reduce_mean(sigmas)
        if self._settings.returns.head == "categorical":
            low, high = self.q.value_range()
            margin = 1e-3 * (high - low)
            outside = (target < low - margin) | (target > high + margin)
            metrics["clipped_targets"] = tf.reduce_mean(tf.cast(outside, tf.float32))
        return metrics


def _pooled(outputs: tf.Tensor) -> tf.Tensor:
    """The members' mean, in each member's place."""
    return tf.broadcast_to(tf.reduce_mean(outputs, axis=0), tf.shape(outputs))


def weight_prior(settings: BayesianSettings) -> Any:
    tfd = distributions()
    if settings.weight_prior == "gaussian":
        return tfd.Normal(0.0, settings.weight_prior_sigma)
    share = settings.weight_prior_wide_share
    return tfd.MixtureSameFamily(
        tfd.Categorical(probs=[share, 1 - share]),
        tfd.Normal(0.0, [settings.weight_prior_sigma, settings.weight_prior_narrow_sigma]),
    )
