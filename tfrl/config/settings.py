"""Every setting. Flags, YAML keys, Python keywords and the reference all come from here."""

import dataclasses
import typing
from dataclasses import dataclass
from typing import Any

from tfrl.config.fields import (
    AT_LEAST_TWO,
    FRACTION,
    FRACTION_BELOW_ONE,
    NOT_NEGATIVE,
    POSITIVE,
    POSITIVE_FRACTION,
    About,
    Condition,
    derived,
    setting,
)

CONTINUOUS_AGENTS = ("ddpg", "td3", "sac")


def _q_with(text: str, holds: typing.Callable[[Any], bool]) -> Condition:
    return Condition(f"Q agents with {text}", lambda c: c.is_q_learning and holds(c))


Q = Condition("Q agents", lambda c: c.is_q_learning)
CONTINUOUS = Condition("ddpg, td3 and sac", lambda c: not c.is_q_learning)
DETERMINISTIC = Condition("ddpg and td3", lambda c: c.agent in ("ddpg", "td3"))
SAC = Condition("sac", lambda c: c.agent == "sac")
OU = Condition("ddpg and td3 with noise=ou", lambda c: DETERMINISTIC.holds(c) and c.noise == "ou")
OWN_ENVS = Condition("runs that step an env", lambda c: bool(c.env))
LOCAL = Condition(
    "runs that step an env without actors", lambda c: bool(c.env) and not c.num_actors
)
ACTORS = Condition("runs with num_actors", lambda c: c.num_actors > 0)
ATARI = Condition("Atari games", lambda c: c.observation_kind == "atari")
VECTORS = Condition("observations that are not images", lambda c: c.observation_kind == "vector")
PIXELS = Condition("runs with pixels=true", lambda c: c.pixels)
RMSPROP = Condition("runs with optimizer=rmsprop", lambda c: c.optimizer == "rmsprop")
DECAYING = Condition(
    "runs with final_learning_rate_fraction below 1", lambda c: c.final_learning_rate_fraction < 1
)
PRIORITIZED = Condition("runs with prioritized=true", lambda c: c.prioritized)
TARGETS = Condition("agents with a target network", lambda c: c.target_network)
EPSILON = _q_with("exploration=epsilon", lambda c: c.exploration == "epsilon")
OPTIMISM = _q_with("exploration=optimism", lambda c: c.exploration == "optimism")
DUELING = _q_with("dueling=true", lambda c: c.dueling)
NOISY = _q_with("noisy=true", lambda c: c.noisy)
SCALAR = _q_with("head=scalar", lambda c: c.head == "scalar")
CATEGORICAL = _q_with("head=categorical", lambda c: c.head == "categorical")
QUANTILE = _q_with("head=quantile", lambda c: c.head == "quantile")
GAUSSIAN = _q_with("head=gaussian", lambda c: c.head == "gaussian")
MEMBERS = _q_with("members above 1", lambda c: c.members > 1)
BAYESIAN = _q_with("bayesian=true", lambda c: c.bayesian)
MIXTURE = _q_with("weight_prior=mixture", lambda c: c.bayesian and c.weight_prior == "mixture")
SAMPLED = _q_with("bayesian=true or a dropout_rate", lambda c: c.is_monte_carlo)
UNCERTAIN = _q_with("members, bayesian=true or a dropout_rate", lambda c: c.has_uncertainty)

# fmt: off


@dataclass(frozen=True)
class RunSettings:
    """Run"""

    agent: str = setting("", "The agent's preset, such as ddpg, sac, dqn or rainbow.")
    env: str = setting("", "A Gymnasium id, an Atari game, or module:name.")
    steps: int = setting(100_000, "Environment steps in all, rounded up to a whole cycle.", POSITIVE, resumable=True)
    seed: int = setting(0, "Fixes a CPU run bit for bit.", NOT_NEGATIVE)
    device: str = setting("auto", "Where the networks run.", choices=("auto", "cpu", "gpu"), resumable=True)
    threads: int = derived("TensorFlow's CPU threads. Default: 1 for small networks, else one per core.", POSITIVE, resumable=True)
    execution: str = derived("How updates run. Default: graph for convolutions on a CPU, else xla.", choices=("xla", "graph", "eager"), resumable=True)
    overlap: bool = setting(False, "Step the environments while a second core learns, acting on weights a cycle older.", only=LOCAL)
    num_actors: int = setting(0, "Ray actors, each with num_envs environments, that collect for one learner.", NOT_NEGATIVE, only=OWN_ENVS)
    exploration_spread: float = setting(2.0, "The actors' epsilon_end, noise_sigma or optimism run from 1 / this to this times the setting.", POSITIVE, only=ACTORS)
    mixed_precision: bool = setting(False, "Multiply in bfloat16 while training, for GPUs. Weights, losses and exports stay float32.", resumable=True)
    init_from: str | None = setting(None, "Start from the weights of this run or saved agent.")
    stop_at_return: float | None = setting(None, "Stop once an evaluation's mean return reaches this.", resumable=True)
    max_seconds: float | None = setting(None, "Stop after training for so long; a resume gets as long again.", POSITIVE, resumable=True)
    profile: bool = setting(False, "Write a TensorBoard profile of the first cycles after warm-up.", resumable=True)


@dataclass(frozen=True)
class EnvironmentSettings:
    """Environment"""

    env_kwargs: dict[str, Any] = setting({}, "Arguments for the environment, as a YAML or JSON mapping.")
    num_envs: int = setting(16, "Copies of the environment, stepped together.", POSITIVE)
    env_workers: int = setting(0, "Processes that step the environments; 0 steps them in this one.", NOT_NEGATIVE, only=LOCAL, resumable=True)
    actions: tuple[str, ...] = setting((), "Use only these discrete actions, by number or Atari name.", only=Q)
    info_keys: tuple[str, ...] = setting((), "Log each episode's last value of these keys of info.")
    pixels: bool = setting(False, "Observe rendered grey frames in place of the environment's state.")
    frame_size: int = setting(84, "Height and width of a rendered frame.", POSITIVE, only=PIXELS)
    frame_stack: int = setting(4, "Rendered frames in one observation.", POSITIVE, only=PIXELS)
    sticky_actions: float = derived("Chance that a frame repeats the last action. Default: 0.25 for v0 and v5 ids, else 0.", FRACTION, only=ATARI)
    noop_max: int = setting(30, "A game starts with up to this many no-op frames.", NOT_NEGATIVE, only=ATARI)
    terminal_on_life_loss: bool = setting(True, "Learning treats a lost life as an end; the game goes on.", only=ATARI)


@dataclass(frozen=True)
class LearningSettings:
    """Learning"""

    gamma: float = setting(0.99, "Discount per step.", FRACTION)
    learning_rate: float = setting(1e-3, "Step size for the Q-network or critics.", POSITIVE)
    final_learning_rate_fraction: float = setting(1.0, "Learning rates fall linearly to this share of their start.", FRACTION)
    learning_rate_decay_steps: int = derived("Step at which they stop falling. Default: steps.", POSITIVE, only=DECAYING)
    batch_size: int = setting(128, "Transitions per update.", POSITIVE)
    warmup_steps: int = setting(1_000, "Steps of random actions before the first update.", NOT_NEGATIVE)
    updates_per_step: float = setting(1.0, "Gradient updates per environment step.", POSITIVE)
    updates_per_cycle: int = derived("Updates per compiled call. Default: num_envs * updates_per_step, at least 1.", POSITIVE)
    optimizer: str = setting("adam", "Adam or centred RMSprop.", choices=("adam", "rmsprop"))
    optimizer_epsilon: float = setting(1e-7, "Keeps the optimiser's denominator above 0.", POSITIVE)
    rmsprop_decay: float = setting(0.95, "Decay of RMSprop's running moments.", FRACTION_BELOW_ONE, only=RMSPROP)
    rmsprop_momentum: float = setting(0.0, "RMSprop's momentum.", FRACTION_BELOW_ONE, only=RMSPROP)
    clip_gradient_norm: float | None = setting(None, "Largest global gradient norm, for each member or critic.", POSITIVE)
    clip_gradient_value: float | None = setting(None, "Largest size of a gradient's element.", POSITIVE)
    l2: float = setting(0.0, "Adds l2 / 2 times the squared kernels to the Q-network's or critics' loss.", NOT_NEGATIVE)
    target_period_updates: int = setting(1, "Updates between moves of the target networks.", POSITIVE, only=TARGETS)
    tau: float = setting(0.005, "How far the targets move each time; 1 copies.", POSITIVE_FRACTION, only=TARGETS)
    reward_scale: float = setting(1.0, "Multiplies rewards for learning; logs stay raw.", POSITIVE)
    reward_clip: float | None = setting(None, "Clips scaled rewards to plus or minus this; logs stay raw.", POSITIVE)
    normalize_observations: bool = setting(False, "Standardise by running moments, which the export holds frozen.", only=VECTORS)


@dataclass(frozen=True)
class ReplaySettings:
    """Replay"""

    replay_capacity: int = setting(200_000, "Transitions kept.", POSITIVE)
    n_step: int = setting(1, "Rewards summed before bootstrapping.", POSITIVE)
    prioritized: bool = setting(False, "Sample in proportion to error.")
    priority_alpha: float = setting(0.5, "Exponent on priorities; 0 is uniform.", FRACTION, only=PRIORITIZED)
    priority_beta: float = setting(0.4, "Importance-sampling exponent at the start; it rises to 1.", FRACTION, only=PRIORITIZED)
    priority_beta_steps: int = derived("Step at which beta reaches 1. Default: steps.", POSITIVE, only=PRIORITIZED)


@dataclass(frozen=True)
class NetworkSettings:
    """Network"""

    torso: str = setting("mlp", "What precedes the hidden layers: mlp (nothing), nips, nature or module:name.")
    hidden_sizes: tuple[int, ...] = derived("Dense layers after the torso. Default: 256 after nips, 512 after nature.", POSITIVE)
    activation: str = setting("relu", "Of hidden layers and convolutions.", choices=("relu", "tanh", "elu", "gelu", "silu"))
    layer_norm: bool = setting(False, "Normalise each hidden layer before its activation.")
    initializer: str = setting("he", "Initial hidden weights; fan_in is uniform in +-1/sqrt(inputs).", choices=("he", "glorot", "fan_in"))
    output_initializer: str = setting("zero", "Initial output weights; small is uniform in +-0.003.", choices=("zero", "small", "he", "glorot", "fan_in"))


@dataclass(frozen=True)
class ActorCriticSettings:
    """DDPG, TD3 and SAC"""

    actor_learning_rate: float = derived("Step size for the actor. Default: learning_rate.", POSITIVE, only=CONTINUOUS)
    critics: int = setting(2, "Critics; targets take the lowest.", POSITIVE, only=CONTINUOUS)
    action_layer: int = setting(1, "The critic's layer at which the action enters, from 1.", POSITIVE, only=CONTINUOUS)
    actor_period_updates: int = setting(1, "Critic updates per actor update.", POSITIVE, only=DETERMINISTIC)
    batch_norm: bool = setting(False, "Batch-normalise the input and the layers before the action enters.", only=DETERMINISTIC)
    target_noise: float = setting(0.0, "Standard deviation of the noise on target actions.", NOT_NEGATIVE, only=DETERMINISTIC)
    target_noise_clip: float = setting(0.5, "Largest size of that noise.", NOT_NEGATIVE, only=DETERMINISTIC)
    noise: str = setting("ou", "Exploration noise: Ornstein-Uhlenbeck or independent.", choices=("ou", "gaussian"), only=DETERMINISTIC)
    noise_sigma: float = setting(0.2, "Its scale, for actions that run from -1 to 1.", NOT_NEGATIVE, only=DETERMINISTIC)
    noise_mean: float = setting(0.0, "Its mean.", only=DETERMINISTIC)
    ou_theta: float = setting(0.15, "Pull towards the mean.", NOT_NEGATIVE, only=OU)
    ou_dt: float = setting(1.0, "Time per step.", POSITIVE, only=OU)
    ou_start: float = setting(0.0, "Value at the start of each episode.", only=OU)
    temperature: float = setting(0.2, "Weight of entropy at the start.", POSITIVE, only=SAC)
    learn_temperature: bool = setting(True, "Tune it to hold the target entropy.", only=SAC)
    target_entropy: float | None = setting(None, "In nats. Default: minus the number of action dimensions.", only=SAC)


@dataclass(frozen=True)
class QLearningSettings:
    """Q-learning"""

    target_network: bool = setting(True, "Bootstrap from a slow copy of the network.", only=Q)
    double: bool = setting(False, "The online network picks the next action and the target values it.", only=Q)
    dueling: bool = setting(False, "Separate state value and advantages.", only=Q)
    dueling_streams: bool = setting(True, "Give each of the two its own last hidden layer.", only=DUELING)
    noisy: bool = setting(False, "Dense layers with learned, factorised noise.", only=Q)
    noisy_sigma: float = setting(0.5, "Initial noise, times 1/sqrt(inputs).", POSITIVE, only=NOISY)
    head: str = setting("scalar", "How an action's return is modelled.", choices=("scalar", "categorical", "quantile", "gaussian"), only=Q)
    loss: str = setting("huber", "Loss on the TD error.", choices=("huber", "squared"), only=SCALAR)
    atoms: int = setting(51, "Points in the value range.", AT_LEAST_TWO, only=CATEGORICAL)
    value_min: float = derived("Lowest atom. Default: -1 / (1 - gamma).", only=CATEGORICAL)
    value_max: float = derived("Highest atom. Default: 1 / (1 - gamma).", only=CATEGORICAL)
    quantiles: int = setting(16, "Quantiles per action.", POSITIVE, only=QUANTILE)
    exploration: str = setting("epsilon", "After warm-up; greedy leaves it to noisy layers.", choices=("epsilon", "greedy", "thompson", "optimism"), only=Q)
    epsilon_start: float = setting(1.0, "Chance of a random action at step 0.", FRACTION, only=EPSILON)
    epsilon_end: float = setting(0.05, "That chance at the end of its decay.", FRACTION, only=EPSILON)
    epsilon_decay_steps: int = derived("Length of the decay. Default: a fifth of steps.", POSITIVE, only=EPSILON)
    epsilon_schedule: str = setting("linear", "Shape of the decay.", choices=("linear", "exponential"), only=EPSILON)


@dataclass(frozen=True)
class UncertaintySettings:
    """Uncertainty"""

    members: int = setting(1, "Networks in the ensemble; they share the torso.", POSITIVE, only=Q)
    mask_probability: float = setting(1.0, "Chance that a member learns from a transition.", POSITIVE_FRACTION, only=MEMBERS)
    prior_scale: float = setting(0.0, "Weight of each member's frozen random network.", NOT_NEGATIVE, only=MEMBERS)
    shared_target: bool = setting(False, "Members learn from their mean's next value, not each from its own. They then differ only where data is scarce, but explore less deeply.", only=MEMBERS)
    dropout_rate: float = setting(0.0, "Share of hidden units dropped, in acting too.", FRACTION_BELOW_ONE, only=Q)
    bayesian: bool = setting(False, "Dense layers with a Gaussian posterior over weights.", only=Q)
    posterior_sigma: float = setting(0.02, "Initial standard deviation of each weight.", POSITIVE, only=BAYESIAN)
    weight_prior: str = setting("gaussian", "One Gaussian, or a scale mixture of two.", choices=("gaussian", "mixture"), only=BAYESIAN)
    weight_prior_sigma: float = setting(1.0, "Standard deviation of the (wide) Gaussian.", POSITIVE, only=BAYESIAN)
    weight_prior_narrow_sigma: float = setting(0.05, "Standard deviation of the narrow one.", POSITIVE, only=MIXTURE)
    weight_prior_wide_share: float = setting(0.5, "Weight of the wide one.", POSITIVE_FRACTION, only=MIXTURE)
    kl_weight: float | None = setting(None, "Weight of the KL term. Default: 1 / transitions in replay.", NOT_NEGATIVE, only=BAYESIAN)
    samples: int = setting(16, "Monte Carlo samples behind q_values and q_std.", AT_LEAST_TWO, only=SAMPLED)
    train_samples: int = setting(1, "Monte Carlo samples per update.", POSITIVE, only=SAMPLED)
    fixed_noise_std: float | None = setting(None, "Use this noise level in place of a learned one.", POSITIVE, only=GAUSSIAN)
    min_noise_std: float = setting(0.02, "Floor under the learned noise level.", POSITIVE, only=GAUSSIAN)
    nll_beta: float = setting(0.5, "Weights the likelihood by variance ** nll_beta; 0 is plain.", FRACTION, only=GAUSSIAN)
    optimism: float = setting(1.0, "Act on q_values + optimism * q_std.", NOT_NEGATIVE, only=OPTIMISM)
    eval_rule: str = setting("mean", "The exported action: best on average, or most often best.", choices=("mean", "vote"), only=UNCERTAIN)


@dataclass(frozen=True)
class EvaluationSettings:
    """Evaluation"""

    eval_every_steps: int = derived("Steps between evaluations and exports; 0: only at the end. Default: a tenth of steps, at least 5,000.", NOT_NEGATIVE, resumable=True)
    eval_episodes: int = setting(10, "Episodes per evaluation.", POSITIVE, resumable=True)
    eval_env: str | None = setting(None, "Evaluate on this environment. Default: env.")
    eval_env_kwargs: dict[str, Any] | None = setting(None, "Its arguments. Default: env_kwargs, unless eval_env is set.")
    eval_epsilon: float = setting(0.0, "Chance of a random action in evaluation.", FRACTION, only=Q, resumable=True)
    eval_max_episode_steps: int | None = setting(None, "Cuts an evaluation episode short. Default: the environment's time limit, else 10,000.", POSITIVE, resumable=True)


@dataclass(frozen=True)
class StorageSettings:
    """Storage"""

    log_every_steps: int = derived("Steps between TensorBoard points. Default: steps / 200, from 100 to 5,000.", POSITIVE, resumable=True)
    checkpoint_every_steps: int = derived("Steps between checkpoints; 0: only at the end. Default: a fifth of steps, from 10,000 to 100,000.", NOT_NEGATIVE, resumable=True)
    keep_checkpoints: int = setting(2, "Checkpoints kept.", POSITIVE, resumable=True)
    keep_exports: int = setting(3, "Versions kept in export/.", POSITIVE, resumable=True)
    save_replay: bool = setting(True, "Without it checkpoints are small, and a resumed run is not exact.", resumable=True)


# fmt: on


@dataclass(frozen=True)
class Config(
    StorageSettings,
    EvaluationSettings,
    UncertaintySettings,
    QLearningSettings,
    ActorCriticSettings,
    NetworkSettings,
    ReplaySettings,
    LearningSettings,
    EnvironmentSettings,
    RunSettings,
):
    """The groups as one flat namespace, so that a setting has the same name everywhere."""

    # Not a setting: "vector", "image" or "atari", as found in the environment.
    observation_kind: str = "vector"

    @property
    def is_q_learning(self) -> bool:
        return self.agent not in CONTINUOUS_AGENTS

    @property
    def is_monte_carlo(self) -> bool:
        return self.bayesian or self.dropout_rate > 0

    @property
    def has_uncertainty(self) -> bool:
        return self.members > 1 or self.is_monte_carlo

    def applies(self, name: str) -> bool:
        only = ABOUT[name].only
        return only is None or only.holds(self)

    def as_dict(self) -> dict[str, Any]:
        """The settings that have an effect, as plain YAML or JSON values."""
        values = {name: getattr(self, name) for name in ABOUT if self.applies(name)}
        if not self.env:  # The user's own loop.
            del values["env"]
        return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}


GROUPS = tuple(reversed(Config.__bases__))
TYPES = typing.get_type_hints(Config)
DEFAULTS = Config()
ABOUT: dict[str, About] = {
    field.name: field.metadata["about"] for field in dataclasses.fields(Config) if field.metadata
}
