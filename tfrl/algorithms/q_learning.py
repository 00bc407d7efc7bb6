"""Q-learning. Every Q agent, from DQN to Rainbow and the ensembles, is a setting of this class."""

from collections.abc import Callable

from tfrl.algorithms import losses, uncertainty
from tfrl.algorithms.optimization import Optimizer, move_targets
from tfrl.algorithms.protocol import Batch, Update
from tfrl.algorithms.returns import Gaussian, returns_for
from tfrl.backend import tf
from tfrl.config.settings import Config
from tfrl.networks.factory import Networks, as_target
from tfrl.networks.layers import NoisyDense, VariationalDense
from tfrl.networks.q_network import QNetwork
from tfrl.networks.seeds import Seed
from tfrl.seeding import derive_seed

Head = Callable[[Seed | None], tf.Tensor]  # Gives [members, batch, actions, parameters].


class QLearning:
    def __init__(self, config: Config, networks: Networks) -> None:
        self._config = config
        self.returns = returns_for(config)
        self.online = self.target = networks.q_network(self.returns.size)
        self.weights = {"online": self.online.weights}
        if config.target_network:
            self.target = as_target(networks.q_network(self.returns.size), self.online)
            self.weights["target"] = self.target.weights
        self.prior = None
        if config.prior_scale:
            # One number shifts a value or all its quantiles, but would leave logits unchanged.
            self.prior = networks.prior(self.returns.size if config.head == "categorical" else 1)
            self.weights["prior"] = self.prior.weights
        self._optimizer = Optimizer(
            config,
            config.learning_rate,
            self.online.trainable_weights,
            shared=self.online.torso.trainable_weights,
            members=config.members,
        )
        self.training_state = {"optimizer": self._optimizer.state}
        self._noisy = [m for m in self.online.submodules if isinstance(m, NoisyDense)]
        self._variational = [m for m in self.online.submodules if isinstance(m, VariationalDense)]
        self._weight_prior = uncertainty.weight_prior(config) if config.bayesian else None
        if config.has_uncertainty:
            self.reference_std = tf.Variable(tf.zeros(uncertainty.REFERENCE_STATES), False)
            self.training_state["reference_std"] = [self.reference_std]
        self.metric_names: tuple[str, ...] = (
            *("loss", "td_error", "q_mean", "q_max", "gradient_norm"),
            *["kl"] * config.bayesian,
            *["noisy_sigma"] * config.noisy,
            *["clipped_targets"] * (config.head == "categorical"),
        )

    def update(self, batch: Batch, seed: Seed, count: tf.Tensor) -> Update:
        config, returns = self._config, self.returns
        next_parameters = self._next_parameters(batch.next_observation, seed)
        weight = batch.weight if batch.mask is None else batch.weight * tf.transpose(batch.mask)
        metrics = {}
        with tf.GradientTape() as tape:
            head = self._head(self.online, batch.observation, training=True)
            samples = [
                _select(head(seed / "online" / sample), batch.action)
                for sample in range(config.train_samples)
            ]
            # Each sample answers for its own error, so that being random excuses nothing.
            row_loss = tf.reduce_mean(
                [
                    returns.loss(one, batch.reward, batch.discount, next_parameters)
                    for one in samples
                ],
                axis=0,
            )
            loss = tf.reduce_sum(tf.reduce_mean(weight * row_loss, axis=1))  # Sums the members.
            if config.l2:
                loss += config.l2 * losses.l2_penalty(self._optimizer.variables)
            if config.bayesian:
                metrics["kl"] = self._divergence(seed / "kl")
                kl_weight = 1 / batch.replay_size if config.kl_weight is None else config.kl_weight
                loss += kl_weight * metrics["kl"]
        metrics["gradient_norm"] = self._optimizer.step(tape, loss)
        if config.target_network:
            move_targets(config, count, (self.target, self.online))

        q = returns.mean(samples[0])
        target = losses.td_target(batch.reward, batch.discount, returns.mean(next_parameters))
        error = tf.abs(target - q)
        metrics |= {"loss": loss, "td_error": tf.reduce_mean(error)} | self._describe(q, target)
        is_distribution = config.head in ("categorical", "quantile")
        return Update(metrics, tf.reduce_mean(row_loss if is_distribution else error, axis=0))

    def explore(self, observation: tf.Tensor, seed: Seed, episode_draws: tf.Tensor) -> tf.Tensor:
        config = self._config
        noise = seed if config.noisy else None
        if config.exploration == "thompson":
            scores = self._thompson_values(observation, noise, episode_draws)
        elif config.exploration == "optimism":
            q = self.returns.mean(self._plausible(observation, noise))
            scores = tf.reduce_mean(q, axis=0) + config.optimism * uncertainty.spread(q)
        else:
            scores = tf.reduce_mean(
                self.returns.mean(self._head(self.online, observation)(noise)), 0
            )
        return tf.argmax(scores, axis=-1)

    def predict(self, observation: tf.Tensor) -> dict[str, tf.Tensor]:
        parameters = self._plausible(observation)
        to_raw = 1 / self._config.reward_scale
        q = self.returns.mean(parameters) * to_raw
        outputs = {"q_values": tf.reduce_mean(q, axis=0)}
        by_vote = self._config.eval_rule == "vote"
        outputs["action"] = uncertainty.vote(q) if by_vote else tf.argmax(outputs["q_values"], -1)
        if isinstance(self.returns, Gaussian):
            outputs["noise_std"] = uncertainty.pooled_std(self.returns.std(parameters)) * to_raw
        if self._config.has_uncertainty:
            outputs["q_std"] = uncertainty.spread(q)
            chosen = tf.one_hot(outputs["action"], q.shape[-1]) * outputs["q_std"]
            outputs["novelty"] = uncertainty.rank(tf.reduce_sum(chosen, -1), self.reference_std)
        return outputs

    def _head(self, network: QNetwork, observation: tf.Tensor, training: bool = False) -> Head:
        """Runs the torso and the prior once, for any number of samples."""
        features = network.torso(observation, training=training)
        if self.prior is None:
            return lambda seed: network.head(features, seed, training)
        offset = self._config.prior_scale * tf.stop_gradient(self.prior(observation))
        return lambda seed: network.head(features, seed, training) + offset

    def _next_parameters(self, observation: tf.Tensor, seed: Seed) -> tf.Tensor:
        """Each member's greedy next return. Bayesian and dropout targets use the mean network."""
        noisy = self._config.noisy
        valued = choosing = self._head(self.target, observation)(seed / "target" if noisy else None)
        if self._config.double:
            choosing = self._head(self.online, observation)(seed / "choice" if noisy else None)
        if self._config.shared_target:
            valued, choosing = _pooled(valued), _pooled(choosing)
        return _select(valued, tf.argmax(self.returns.mean(choosing), axis=-1))

    def _plausible(self, observation: tf.Tensor, noise: Seed | None = None) -> tf.Tensor:
        """Every member under each of a fixed set of Monte Carlo draws, on the first axis."""
        config, head = self._config, self._head(self.online, observation)
        if not config.is_monte_carlo:
            return head(noise)
        stream = derive_seed(config.seed, "samples")
        return tf.concat([head(Seed(stream, draw)) for draw in range(config.samples)], axis=0)

    def _thompson_values(
        self, observation: tf.Tensor, noise: Seed | None, draws: tf.Tensor
    ) -> tf.Tensor:
        """Each environment's values under the member and the weights that its episode drew."""
        config = self._config
        stream = derive_seed(config.seed, "thompson")

        def under_own_weights(row: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            return self._head(self.online, row[0][None])(Seed(stream, row[1]))[:, 0]

        if config.is_monte_carlo:
            rows = tf.map_fn(
                under_own_weights, (observation, draws), fn_output_signature=tf.float32
            )
        else:
            rows = tf.transpose(self._head(self.online, observation)(noise), [1, 0, 2, 3])
        member = tf.one_hot(draws % config.members, config.members)
        return tf.reduce_sum(self.returns.mean(rows) * member[:, :, None], axis=1)

    def _divergence(self, seed: Seed) -> tf.Tensor:
        layers = enumerate(self._variational)
        return tf.add_n([layer.divergence(self._weight_prior, seed / i) for i, layer in layers])

    def _describe(self, q: tf.Tensor, target: tf.Tensor) -> dict[str, tf.Tensor]:
        config = self._config
        metrics = {"q_mean": tf.reduce_mean(q), "q_max": tf.reduce_max(q)}
        if config.noisy:
            sigmas = [tf.reduce_mean(tf.abs(layer.kernel_sigma)) for layer in self._noisy]
            metrics["noisy_sigma"] = tf.reduce_mean(sigmas)
        if config.head == "categorical":
            margin = 1e-3 * (config.value_max - config.value_min)
            outside = (target < config.value_min - margin) | (target > config.value_max + margin)
            metrics["clipped_targets"] = tf.reduce_mean(tf.cast(outside, tf.float32))
        return metrics


def _pooled(outputs: tf.Tensor) -> tf.Tensor:
    """The members' mean, in each member's place."""
    return tf.broadcast_to(tf.reduce_mean(outputs, axis=0), tf.shape(outputs))


def _select(outputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """The parameters of `actions`, which are `[batch]` or `[members, batch]`."""
    return tf.reduce_sum(outputs * tf.one_hot(actions, outputs.shape[2])[..., None], axis=2)
