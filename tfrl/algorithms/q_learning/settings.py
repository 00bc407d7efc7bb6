from dataclasses import dataclass
from typing import Any

from tfrl.algorithms.shared.settings import OptimizerSettings, TargetSettings, unless_auto
from tfrl.common.schedules import exponential, linear
from tfrl.config.fields import (
    AT_LEAST_TWO,
    AUTO,
    BY_THE_SAME_AGENT,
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
from tfrl.networks.settings import MemorySettings, NetworkSettings


def has_uncertainty(c: Any) -> bool:
    return c.members > 1 or _SAMPLED.holds(c)


def _value_bound(sign: int) -> Rule:
    return lambda c: unless_auto(sign * round(1 / max(1 - c.gamma, 1e-3), 6))(c)


_EPSILON, _CATEGORICAL = when("exploration", "epsilon"), when("head", "categorical")
_GAUSSIAN, _MIXTURE = when("head", "gaussian"), when("weight_prior", "mixture")
_MEMBERS = Condition("runs with members above 1", lambda c: c.members > 1)
_DROPPING = Condition("runs with a dropout_rate", lambda c: c.dropout_rate > 0)
_CURIOUS = Condition("runs with curiosity above 0", lambda c: c.curiosity > 0)
_PLAIN_SELF_PLAY = Condition(
    "runs with opponents=self, and without history, recurrent or constraints",
    lambda c: (
        c.opponents == "self" and c.history == 1 and c.recurrent == "none" and not c.constraints
    ),
)
_SAMPLED = Condition(
    "runs with bayesian=true or a dropout_rate", lambda c: c.bayesian or c.dropout_rate > 0
)
_UNCERTAIN = Condition("runs with members, bayesian=true or a dropout_rate", has_uncertainty)
_ONE_VALUE = Condition(
    "runs with head=scalar and no model of uncertainty",
    lambda c: c.head == "scalar" and not has_uncertainty(c),
)


# fmt: off
@dataclass(frozen=True)
class HeadSettings:
    """The model of a return"""

    head: str = setting("scalar", "How an action's return is modelled.", choices=("scalar", "categorical", "quantile", "gaussian"))
    loss: str = setting("huber", "Loss on the TD error.", choices=("huber", "squared"), only=when("head", "scalar"))
    atoms: int = setting(51, "Points in the value range.", AT_LEAST_TWO, only=_CATEGORICAL, inherited=True)
    value_min: float | str = derived(_value_bound(-1), "Lowest atom, in units of reward. Default: auto, or -1 / (1 - gamma) divided by a numeric reward_scale.", choices=(AUTO,), only=_CATEGORICAL, inherited=True)
    value_max: float | str = derived(_value_bound(1), "Highest atom, in units of reward. Default: auto, or 1 / (1 - gamma) divided by a numeric reward_scale.", choices=(AUTO,), only=_CATEGORICAL, inherited=True)
    quantiles: int = setting(16, "Quantiles per action.", POSITIVE, only=when("head", "quantile"), inherited=True)
    fixed_noise_std: float | None = setting(None, "Use this noise level, in units of reward, in place of a learned one.", POSITIVE, only=_GAUSSIAN)
    min_noise_std: float | str = derived(unless_auto(0.02), "Floor under the learned noise level, in units of reward. Default: auto, or 0.02 divided by a numeric reward_scale.", POSITIVE, choices=(AUTO,), only=_GAUSSIAN, inherited=True)
    nll_beta: float = setting(0.5, "Weights the likelihood by variance ** nll_beta; 0 is plain.", FRACTION, only=_GAUSSIAN)

    def __post_init__(self) -> None:
        refuse_if(AUTO not in (self.value_min, self.value_max) and float(self.value_min) >= float(self.value_max), f"value_min ({self.value_min}) must be below value_max ({self.value_max}).")


@dataclass(frozen=True)
class ExplorationSettings:
    """Exploring with values"""

    exploration: str = setting("epsilon", "After warm-up; greedy leaves it to noisy layers.", choices=("epsilon", "greedy", "thompson", "optimism"))
    epsilon_start: float = setting(1.0, "Chance of a random action at step 0.", FRACTION, only=_EPSILON)
    epsilon_end: float = setting(0.05, "That chance at the end of its decay.", FRACTION, only=_EPSILON)
    epsilon_decay_steps: int = derived(lambda c: max(1, c.steps // 5), "Length of the decay. Default: a fifth of steps.", POSITIVE, only=_EPSILON, resumable=True)
    epsilon_schedule: str = setting("linear", "Shape of the decay.", choices=("linear", "exponential"), only=_EPSILON)
    optimism: float = setting(1.0, "Act on q_values + optimism * q_std.", NOT_NEGATIVE, only=when("exploration", "optimism"))

    def __post_init__(self) -> None:
        reaches_zero = min(self.epsilon_start, self.epsilon_end) == 0
        refuse_if(self.epsilon_schedule == "exponential" and reaches_zero, "epsilon_schedule=exponential needs epsilon_start and epsilon_end above 0.")

    def epsilon_at(self, step: int) -> float | None:
        """The other methods explore inside the networks."""
        schedule = linear if self.epsilon_schedule == "linear" else exponential
        return schedule(self.epsilon_start, self.epsilon_end, self.epsilon_decay_steps, step) if self.exploration == "epsilon" else None


@dataclass(frozen=True)
class CuriositySettings:
    """Curiosity"""

    curiosity: float = setting(0.0, "Share of training episodes that ignore rewards and seek out what is new, while they know of any. Above 0, q_std also grows with novelty.", FRACTION, inherited=BY_THE_SAME_AGENT)
    curiosity_until_step: int = derived(lambda c: c.steps * 3 // 4, "Step from which none does. Default: three quarters of steps.", NOT_NEGATIVE, only=_CURIOUS, resumable=True)


@dataclass(frozen=True)
class EnsembleSettings:
    """Ensembles"""

    members: int = setting(1, "Networks in the ensemble; they share the torso.", POSITIVE)
    mask_probability: float = setting(1.0, "Chance that a member learns from a transition.", POSITIVE_FRACTION, only=_MEMBERS)
    prior_scale: float | str = setting(0.0, "Weight of each member's frozen random network, in units of reward, or auto.", NOT_NEGATIVE, choices=(AUTO,), only=_MEMBERS, inherited=True)
    shared_target: bool = setting(False, "Members learn from their mean's next value, not each from its own. They then differ only where data is scarce, but explore less deeply.", only=_MEMBERS)


@dataclass(frozen=True)
class BayesianSettings:
    """Bayesian layers"""

    posterior_sigma: float = setting(0.02, "Initial standard deviation of each weight.", POSITIVE)
    weight_prior: str = setting("gaussian", "One Gaussian, or a scale mixture of two.", choices=("gaussian", "mixture"))
    weight_prior_sigma: float = setting(1.0, "Standard deviation of the (wide) Gaussian.", POSITIVE)
    weight_prior_narrow_sigma: float = setting(0.05, "Standard deviation of the narrow one.", POSITIVE, only=_MIXTURE)
    weight_prior_wide_share: float = setting(0.5, "Weight of the wide one.", POSITIVE_FRACTION, only=_MIXTURE)
    kl_weight: float | str | None = setting(None, "Weight of the KL term. Without one it is 1 / transitions in replay. auto multiplies that by the weight that nll_beta gives the likelihood.", NOT_NEGATIVE, choices=(AUTO,))
    posterior_temperature: float = setting(1.0, "Multiplies the KL term's weight. Below 1, the posterior is narrower.", POSITIVE)


@dataclass(frozen=True)
class QSettings:
    """Q-learning"""

    target_network: bool = setting(True, "Bootstrap from a slow copy of the network.")
    double: bool = setting(False, "The online network picks the next action and the target values it.")
    advantage_learning: float = setting(0.0, "Takes this share of an action's gap to the best off its target, so that small errors reorder no actions. Above 0, targets are also kept below what rewards allow.", FRACTION_BELOW_ONE, only=_ONE_VALUE)
    negamax: bool = setting(False, "Value a move by the position that it leaves the opponent in. For two players who take turns and hide nothing, if one wins what the other loses.", only=_PLAIN_SELF_PLAY)
    dueling: bool = setting(False, "Separate state value and advantages.", inherited=BY_THE_SAME_AGENT)
    dueling_streams: bool = setting(True, "Give each of the two its own last hidden layer.", only=when("dueling", True), inherited=True)
    noisy: bool = setting(False, "Dense layers with learned, factorised noise.")
    noisy_sigma: float = setting(0.5, "Initial noise, times 1/sqrt(inputs).", POSITIVE, only=when("noisy", True))
    dropout_rate: float = setting(0.0, "Share of hidden units dropped, in acting too.", FRACTION_BELOW_ONE)
    dropout_layers: str = setting("all", "The hidden layers whose units are dropped. With last, the network without dropout is exactly the samples' mean.", choices=("all", "last"), only=_DROPPING, inherited=True)
    bayesian: bool = setting(False, "Dense layers with a Gaussian posterior over weights.")
    samples: int = setting(16, "Monte Carlo samples behind q_values and q_std.", AT_LEAST_TWO, only=_SAMPLED)
    train_samples: int = setting(1, "Monte Carlo samples per update.", POSITIVE, only=_SAMPLED)
    eval_rule: str = setting("mean", "The exported action: best on average, or most often best.", choices=("mean", "vote"), only=_UNCERTAIN)
    returns: HeadSettings = group(HeadSettings)
    exploration: ExplorationSettings = group(ExplorationSettings)
    curious: CuriositySettings = group(CuriositySettings)
    ensemble: EnsembleSettings = group(EnsembleSettings)
    posterior: BayesianSettings = group(BayesianSettings, only=when("bayesian", True))
    network: NetworkSettings = group(NetworkSettings)
    memory: MemorySettings = group(MemorySettings)
    optimizer: OptimizerSettings = group(OptimizerSettings)
    targets: TargetSettings = group(TargetSettings, only=when("target_network", True))

    def __post_init__(self) -> None:
        method = self.exploration.exploration
        refuse_if(self.noisy and self.bayesian, "noisy and bayesian each define the weights' noise. Switch one off.")
        refuse_if(self.double and not self.target_network, "double needs a second network. Set target_network=true, or double=false.")
        refuse_if(method in ("thompson", "optimism") and not self.has_uncertainty, f"exploration={method} needs a model of uncertainty. Set members, dropout_rate or bayesian, or use exploration=epsilon.")
        refuse_if(self.dropout_rate and not self.network.hidden_sizes, "dropout_rate needs a hidden layer. Set hidden_sizes.")

    @property
    def is_monte_carlo(self) -> bool:
        return _SAMPLED.holds(self)

    @property
    def has_an_exact_mean(self) -> bool:
        """Whether the network without its noise gives the mean of its samples."""
        drops_early = self.dropout_rate and self.dropout_layers == "all"
        return not (self.noisy or self.bayesian or drops_early)

    @property
    def has_uncertainty(self) -> bool:
        return self.ensemble.members > 1 or self.is_monte_carlo
# fmt: on
