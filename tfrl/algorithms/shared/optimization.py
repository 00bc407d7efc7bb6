"""Gradient steps and target updates, shared by every algorithm."""

from collections.abc import Callable
from typing import Any

from tfrl.algorithms.learner import Setup, Tensors
from tfrl.algorithms.shared.settings import ActorCriticSettings, OptimizerSettings, TargetSettings
from tfrl.backend import keras, tf
from tfrl.backend.calls import as_argument
from tfrl.backend.optimizers import Bundles, OneKernelAdam, slots
from tfrl.losses.values import kernels, l2_penalty
from tfrl.networks.models import named_variables


class _LinearDecay(keras.optimizers.schedules.LearningRateSchedule):
    """Its length is an argument of the graph, so runs that differ in their steps share code."""

    def __init__(self, first: float, updates: int, final: float) -> None:
        self._first, self._updates, self._final = first, updates, final

    def __call__(self, update: tf.Tensor) -> tf.Tensor:
        decay = keras.optimizers.schedules.PolynomialDecay
        return decay(self._first, as_argument(self._updates), self._final)(update)


class Optimizer:
    """A Keras optimiser with the run's schedule and clipping, for a model or named variables."""

    def __init__(
        self,
        settings: OptimizerSettings,
        setup: Setup,
        model: Any,
        learning_rate: float | None = None,
        members: int = 1,
        period_updates: int = 1,
    ) -> None:
        """Outside its torso, the model's variables lead with an axis of `members`."""
        self._settings, self._guide, self._period = settings, setup.guide, period_updates
        trained = {name: one for name, one in named_variables(model).items() if one.trainable}
        self.variables = list(trained.values())
        counts = {name: 1 if name.startswith("torso/") else members for name in trained}
        self._bundles = Bundles(trained, counts)
        schedule = rate = learning_rate or settings.learning_rate
        if settings.final_learning_rate_fraction < 1:
            updates = setup.updates_until(settings.learning_rate_decay_steps) / period_updates
            final = rate * settings.final_learning_rate_fraction
            schedule = _LinearDecay(rate, max(1, round(updates)), final)
        # Whole updates are compiled, so the optimiser must not compile its own part.
        options = dict(epsilon=settings.optimizer_epsilon, jit_compile=False)
        if settings.optimizer == "adam":
            adam = keras.optimizers.Adam if setup.uses_xla else OneKernelAdam
            self._keras = adam(schedule, **options)
        else:
            rho, momentum = settings.rmsprop_decay, settings.rmsprop_momentum
            self._keras = keras.optimizers.RMSprop(
                schedule, rho, momentum, centered=True, **options
            )
        self._keras.build(self._bundles.variables)
        self.state = {name: self._bundles.by_name(x) for name, x in slots(self._keras).items()}
        self.state["iterations"] = self._keras.iterations

    def penalized(self, loss: tf.Tensor) -> tf.Tensor:
        """With the `l2` penalty, if there is one."""
        l2 = self._settings.l2
        return loss + l2 * l2_penalty(self.variables) if l2 else loss

    def step(self, tape: tf.GradientTape, loss: tf.Tensor, leeway: Any = 1.0) -> tf.Tensor:
        """Returns the gradient's norm before clipping. `leeway` multiplies the limit on that."""
        gradients = tape.gradient(loss, self.variables, unconnected_gradients="zero")
        gradients = [tf.convert_to_tensor(one) for one in gradients]
        update = self._keras.iterations * self._period
        gradients = self._bundles.join(self._guide.pulled(self.variables, gradients, update))
        limit = self._settings.clip_gradient_norm
        limit = None if limit is None else limit * leeway
        gradients, norm = clip_by_member(gradients, self._bundles.is_stacked, limit)
        if (limit := self._settings.clip_gradient_value) is not None:
            gradients = [tf.clip_by_value(gradient, -limit, limit) for gradient in gradients]
        pairs = zip(gradients, self._bundles.variables, strict=True)
        self._keras.apply_gradients(pairs, skip_gradients_aggregation=True)
        self._bundles.hand_out()
        if self._settings.weight_decay:
            kept = 1 - self._settings.weight_decay * self._keras.learning_rate
            for kernel in kernels(self.variables):
                kernel.assign(kernel * kept, read_value=False)
        return norm


def actor_optimizer(settings: ActorCriticSettings, setup: Setup, model: Any) -> Optimizer:
    rate, period = settings.actor_learning_rate, settings.actor_period_updates
    return Optimizer(settings.optimizer, setup, model, rate, period_updates=period)


def value_metrics(loss: tf.Tensor, error: tf.Tensor, q: tf.Tensor, norm: tf.Tensor) -> Tensors:
    """What every learner of values logs."""
    return {
        "loss": loss,
        "td_error": tf.reduce_mean(error),
        "q_mean": tf.reduce_mean(q),
        "q_max": tf.reduce_max(q),
        "gradient_norm": norm,
    }


def clip_by_member(
    gradients: list[tf.Tensor], is_stacked: list[bool], limit: float | None
) -> tuple[list[tf.Tensor], tf.Tensor]:
    """Clips each member by its own global norm, and the unstacked gradients by theirs."""
    pairs = list(zip(gradients, is_stacked, strict=True))
    squares = {
        False: sum(2 * tf.nn.l2_loss(gradient) for gradient, stacked in pairs if not stacked),
        True: sum(tf.reduce_sum(tf.square(g), [1, 2], True) for g, stacked in pairs if stacked),
    }
    norm = tf.sqrt(sum(tf.reduce_sum(squares[stacked]) for stacked in sorted(set(is_stacked))))
    if limit is None:
        return gradients, norm
    return [g * (limit / tf.maximum(tf.sqrt(squares[s]), limit)) for g, s in pairs], norm


def every(period: int, count: tf.Tensor, action: Callable[[], object]) -> None:
    """Runs `action` in each `period`th update."""

    def act() -> None:
        action()

    if period == 1:
        act()
    else:
        tf.cond(count % period == 0, act, lambda: None)


def repeat(count: int, step: Callable[[tf.Tensor], tf.Tensor], size: int) -> tf.Tensor:
    """Runs `step(index)` in a compiled loop, and gives the mean of its `size` numbers."""
    _, total = tf.while_loop(
        lambda index, _: index < count,
        lambda index, total: (index + 1, total + step(index)),
        (0, tf.zeros(size)),
        parallel_iterations=1,
    )
    return total / count


def move_targets(
    settings: TargetSettings,
    count: tf.Tensor,
    *pairs: tuple[keras.Model, keras.Model],
    haste: Any = 1.0,
) -> None:
    """Moves each (target, online) pair, batch-norm statistics and other frozen weights too."""
    tau = tf.minimum(settings.tau * haste, 1.0)

    def move() -> None:
        for target, online in pairs:
            for behind, ahead in zip(target.weights, online.weights, strict=True):
                if settings.tau == 1 or not behind.dtype.is_floating:
                    behind.assign(ahead, read_value=False)
                else:
                    behind.assign_add(tau * (ahead - behind), read_value=False)

    every(settings.target_period_updates, count, move)
