"""The settings of experience: what a reward counts for, and how replay is kept and drawn."""

from dataclasses import dataclass
from typing import Any, ClassVar

from tfrl.config.fields import (
    AT_LEAST_TWO,
    AUTO,
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    Condition,
    Limits,
    derived,
    group,
    refuse_if,
    setting,
    when,
)
from tfrl.envs.settings import LOCAL

MONITORED_STEPS = 100_000  # A monitor learns from so many of the newest steps.
_PRIORITIZED = when("prioritized", True)
_WITH_A_DATASET = Condition("runs with a dataset", lambda c: bool(c.dataset))
_WITH_AN_ENV = Condition("runs that have an env", lambda c: bool(c.env))
RECURRENT = Condition("runs with recurrent=gru or lstm", lambda c: c.recurrent != "none")


# fmt: off
@dataclass(frozen=True)
class RewardSettings:
    """Rewards"""

    gamma: float = setting(0.99, "Discount per step.", FRACTION)
    reward_scale: float | str = derived(lambda c: AUTO if c.reward_clip is None else 1.0, "Multiplies rewards for learning; logs stay raw. auto follows the returns seen, so that units do not matter. Default: auto, or 1 with reward_clip.", POSITIVE, choices=(AUTO,), inherited=True)
    reward_clip: float | None = setting(None, "Clips rewards to plus or minus this, after a numeric reward_scale or before auto; logs stay raw.", POSITIVE)


@dataclass(frozen=True)
class BatchSettings:
    """Batches"""

    batch_size: int = setting(128, "Steps in the batch of one gradient update.", POSITIVE)
    history: int = derived(lambda c: 2 if RECURRENT.holds(c) else 1, "The policy sees this many recent observations, with the actions between them. Default: 1, or 2 with recurrent.", Limits("from 1 to 1,000", lambda x: 1 <= x <= 1_000), inherited=True)
    sequence_steps: int = setting(16, "Steps through which a recurrent layer learns at a time.", POSITIVE, only=RECURRENT)


@dataclass(frozen=True)
class DatasetSettings:
    """Logged episodes"""

    dataset: str | None = setting(None, "A CSV file or a local Minari dataset. bc and iql learn from it alone; for other agents it is half of each batch.", resumable=True)
    dataset_columns: dict[str, Any] = setting({}, "Which of the file's columns are the episode, step, observation, action, reward, terminated, truncated and action_mask.", only=_WITH_A_DATASET)


@dataclass(frozen=True)
class ReplayRatio:
    """When to learn"""

    warmup_steps: int = setting(1_000, "Steps of random actions before the first update.", NOT_NEGATIVE)
    updates_per_step: float = setting(1.0, "Gradient updates per environment step.", POSITIVE)
    updates_per_cycle: int = derived(lambda c: max(1, round(c.num_envs * c.updates_per_step)), "Updates per compiled call. Default: num_envs * updates_per_step, at least 1.", POSITIVE)
    overlap: bool = setting(False, "Step the environments while a second core learns, acting on weights a cycle older.", only=LOCAL)

    def updates_until(self, step: int) -> float:
        return (step - self.warmup_steps) * self.updates_per_step


@dataclass(frozen=True)
class ReplaySettings:
    """Replay"""

    replay_capacity: int = setting(200_000, "Transitions kept.", POSITIVE)
    n_step: int = setting(1, "Rewards summed before bootstrapping.", POSITIVE)
    prioritized: bool = setting(False, "Sample in proportion to error.")
    priority_alpha: float = setting(0.5, "Exponent on priorities; 0 is uniform.", FRACTION, only=_PRIORITIZED)
    priority_beta: float = setting(0.4, "Importance-sampling exponent at the start; it rises to 1.", FRACTION, only=_PRIORITIZED)
    priority_beta_steps: int = derived(lambda c: c.steps, "Step at which beta reaches 1. Default: steps.", POSITIVE, only=_PRIORITIZED)
    save_replay: bool = setting(True, "Without it checkpoints are small, and a resumed run is not exact.", resumable=True)
    hindsight: bool = setting(False, "Also replay steps with goals that were reached later. It needs achieved_goal, desired_goal and compute_reward.", only=_WITH_AN_ENV)
    burn_in_steps: int = setting(8, "Steps before a sequence that only bring its stored memory up to date.", NOT_NEGATIVE, only=RECURRENT)
    batches: BatchSettings = group(BatchSettings)
    rewards: RewardSettings = group(RewardSettings)
    ratio: ReplayRatio = group(ReplayRatio)
    logged: DatasetSettings = group(DatasetSettings)

    is_offline: ClassVar[bool] = False
    needs_outcomes: ClassVar[bool] = True
    is_on_policy: ClassVar[bool] = False
    gradient_steps: ClassVar[int] = 1  # In one update.


@dataclass(frozen=True)
class RolloutSettings:
    """Rollouts"""

    rollout_steps: int = setting(128, "Steps of each environment between updates.", AT_LEAST_TWO)
    epochs: int = setting(10, "Passes over a rollout, in batches of batch_size.", POSITIVE)
    batches: BatchSettings = group(BatchSettings)
    rewards: RewardSettings = group(RewardSettings)
    # Settings of other groups.
    num_envs: int = 1
    num_actors: int = 0
    recurrent: str = "none"
    monitor: bool = False

    is_offline: ClassVar[bool] = False
    needs_outcomes: ClassVar[bool] = True
    is_on_policy: ClassVar[bool] = True
    hindsight: ClassVar[bool] = False
    prioritized: ClassVar[bool] = False
    save_replay: ClassVar[bool] = True

    def __post_init__(self) -> None:
        refuse_if(self.num_actors, "This agent learns only from its newest policy, and actors run ahead on older weights. Remove num_actors, and use env_workers for more cores.")

    @property
    def rows(self) -> int:
        return self.rollout_steps * self.num_envs

    @property
    def replay_capacity(self) -> int:
        return max(self.rows + self.batches.history * self.num_envs, MONITORED_STEPS * self.monitor)

    @property
    def ratio(self) -> ReplayRatio:
        """One update is all the epochs of a rollout."""
        return ReplayRatio(warmup_steps=0, updates_per_step=1 / self.rows, updates_per_cycle=1)

    @property
    def minibatch_shape(self) -> tuple[int, int, int]:
        """Minibatches in an epoch, sequences in each, and steps in each of those."""
        longest = self.batches.sequence_steps if RECURRENT.holds(self) else 1
        steps = max(n for n in range(1, longest + 1) if self.rollout_steps % n == 0)
        sequences = max(1, min(self.batches.batch_size, self.rows) // steps)
        return self.rows // steps // sequences, sequences, steps

    @property
    def gradient_steps(self) -> int:
        return self.epochs * self.minibatch_shape[0]


@dataclass(frozen=True)
class OfflineSettings:
    """For an agent that learns from a dataset alone. Each of its steps is one update."""

    batches: BatchSettings = group(BatchSettings)
    rewards: RewardSettings = group(RewardSettings)
    logged: DatasetSettings = group(DatasetSettings)

    is_offline: ClassVar[bool] = True
    needs_outcomes: ClassVar[bool] = True  # Rewards and next observations.
    is_on_policy: ClassVar[bool] = False
    hindsight: ClassVar[bool] = False
    prioritized: ClassVar[bool] = False
    save_replay: ClassVar[bool] = True
    replay_capacity: ClassVar[int] = 1
    gradient_steps: ClassVar[int] = 1
    ratio: ClassVar[ReplayRatio] = ReplayRatio(warmup_steps=0, updates_per_step=1, updates_per_cycle=50)


@dataclass(frozen=True)
class ImitationSettings(OfflineSettings):
    """For an agent that learns only which action was taken."""

    needs_outcomes: ClassVar[bool] = False


ExperienceSettings = ReplaySettings | RolloutSettings | OfflineSettings
# fmt: on
