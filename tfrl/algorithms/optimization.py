"""Gradient steps and target updates, shared by every algorithm."""

from collections.abc import Callable, Sequence

from tfrl.backend import keras, tf
from tfrl.config.settings import Config


class _OneKernelAdam(keras.optimizers.Adam):
    """Keras's Adam makes ten passes over a variable, unless XLA is there to fuse them."""

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable) -> None:
        index = self._index_dict[self._var_key(variable)]
        step = tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].handle,
            v=self._velocities[index].handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=self.learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )


class Optimizer:
    """A Keras optimiser with the run's schedule and clipping, for one network."""

    def __init__(
        self,
        config: Config,
        learning_rate: float,
        variables: Sequence[tf.Variable],
        shared: Sequence[tf.Variable] = (),
        members: int = 1,
        period_updates: int = 1,
    ) -> None:
        """All `variables` but the `shared` ones lead with an axis of `members`."""
        self._config = config
        self.variables = list(variables)
        shared_refs = {variable.ref() for variable in shared}
        self._is_stacked = [members > 1 and v.ref() not in shared_refs for v in self.variables]
        schedule = learning_rate
        if config.final_learning_rate_fraction < 1:
            steps = config.learning_rate_decay_steps - config.warmup_steps
            updates = max(1, round(steps * config.updates_per_step / period_updates))
            final = learning_rate * config.final_learning_rate_fraction
            schedule = keras.optimizers.schedules.PolynomialDecay(learning_rate, updates, final)
        # The learner compiles whole updates, so the optimiser must not compile its own part.
        options = dict(epsilon=config.optimizer_epsilon, jit_compile=False)
        if config.optimizer == "adam":
            adam = keras.optimizers.Adam if config.execution == "xla" else _OneKernelAdam
            self._keras = adam(schedule, **options)
        else:
            rho, momentum = config.rmsprop_decay, config.rmsprop_momentum
            self._keras = keras.optimizers.RMSprop(
                schedule, rho, momentum, centered=True, **options
            )
        self._keras.build(self.variables)
        self.state: list[tf.Variable] = list(self._keras.variables)

    def step(self, tape: tf.GradientTape, loss: tf.Tensor) -> tf.Tensor:
        """Returns the gradient's norm before clipping."""
        gradients = tape.gradient(loss, self.variables, unconnected_gradients="zero")
        gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
        limit = self._config.clip_gradient_norm
        gradients, norm = clip_by_member(gradients, self._is_stacked, limit)
        if (limit := self._config.clip_gradient_value) is not None:
            gradients = [tf.clip_by_value(gradient, -limit, limit) for gradient in gradients]
        pairs = zip(gradients, self.variables, strict=True)
        self._keras.apply_gradients(pairs, skip_gradients_aggregation=True)
        return norm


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


def move_targets(config: Config, count: tf.Tensor, *pairs: tuple[keras.Model, keras.Model]) -> None:
    """Moves each (target, online) pair, batch-norm statistics and other frozen weights too."""

    def move() -> None:
        for target, online in pairs:
            for behind, ahead in zip(target.weights, online.weights, strict=True):
                if config.tau == 1 or not behind.dtype.is_floating:
                    behind.assign(ahead, read_value=False)
                else:
                    behind.assign_add(config.tau * (ahead - behind), read_value=False)

    every(config.target_period_updates, count, move)
