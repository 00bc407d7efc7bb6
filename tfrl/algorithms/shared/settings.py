"""Groups of settings that several algorithms use."""

from dataclasses import dataclass

from tfrl.common.schedules import linear
from tfrl.config.fields import (
    AUTO,
    FRACTION,
    FRACTION_BELOW_ONE,
    NOT_NEGATIVE,
    POSITIVE,
    POSITIVE_FRACTION,
    Condition,
    Rule,
    derived,
    group,
    refuse_if,
    setting,
    when,
)
from tfrl.networks.settings import NetworkSettings

_RMSPROP = when("optimizer", "rmsprop")
_DECAYING = Condition(
    "runs with final_learning_rate_fraction below 1", lambda c: c.final_learning_rate_fraction < 1
)


def unless_auto(number: float) -> Rule:
    """The default of a setting in units of reward, which is `number` once it is scaled."""
    return lambda c: AUTO if c.reward_scale == AUTO else number / c.reward_scale


# fmt: off
@dataclass(frozen=True)
class OptimizerSettings:
    """Optimiser"""

    learning_rate: float = setting(1e-3, "Step size for the Q-network or critics.", POSITIVE)
    final_learning_rate_fraction: float = setting(1.0, "Learning rates fall linearly to this share of their start.", FRACTION)
    learning_rate_decay_steps: int = derived(lambda c: c.steps, "Step at which they stop falling. Default: steps.", POSITIVE, only=_DECAYING, resumable=True)
    optimizer: str = setting("adam", "Adam or centred RMSprop.", choices=("adam", "rmsprop"))
    optimizer_epsilon: float = setting(1e-7, "Keeps the optimiser's denominator above 0.", POSITIVE)
    rmsprop_decay: float = setting(0.95, "Decay of RMSprop's running moments.", FRACTION_BELOW_ONE, only=_RMSPROP)
    rmsprop_momentum: float = setting(0.0, "RMSprop's momentum.", FRACTION_BELOW_ONE, only=_RMSPROP)
    clip_gradient_norm: float | None = setting(None, "Largest global gradient norm, for each member or critic.", POSITIVE)
    clip_gradient_value: float | None = setting(None, "Largest size of a gradient's element.", POSITIVE)
    weight_decay: float = setting(0.0, "Each update shrinks every kernel by this times the learning rate.", NOT_NEGATIVE)
    l2: float = setting(0.0, "Adds l2 / 2 times the squared kernels to the loss of the Q-network, the critics, ppo or bc.", NOT_NEGATIVE)

    def rate_at(self, step: int) -> float:
        return self.learning_rate * linear(1.0, self.final_learning_rate_fraction, self.learning_rate_decay_steps, step)


@dataclass(frozen=True)
class TargetSettings:
    """Target networks"""

    target_period_updates: int = setting(1, "Updates between moves of the target networks.", POSITIVE)
    tau: float = setting(0.005, "How far the targets move each time; 1 copies.", POSITIVE_FRACTION)


@dataclass(frozen=True)
class ImitationSettings:
    network: NetworkSettings = group(NetworkSettings)
    optimizer: OptimizerSettings = group(OptimizerSettings)


@dataclass(frozen=True)
class ActorCriticSettings:
    """Actor and critics"""

    actor_learning_rate: float = derived(lambda c: c.learning_rate, "Step size for the actor. Default: learning_rate.", POSITIVE)
    actor_period_updates: int = setting(1, "Critic updates per actor update.", POSITIVE)
    critics: int = setting(2, "Critics; targets take the lowest.", POSITIVE)
    action_layer: int = setting(1, "The critic's layer at which the action enters, from 1.", POSITIVE)
    network: NetworkSettings = group(NetworkSettings)
    optimizer: OptimizerSettings = group(OptimizerSettings)
    targets: TargetSettings = group(TargetSettings)

    def __post_init__(self) -> None:
        most = len(self.network.hidden_sizes) + 1
        refuse_if(self.action_layer > most, f"action_layer must be at most {most} with these hidden_sizes.")
# fmt: on
