"""The groups of settings that samplers share."""

from dataclasses import dataclass
from typing import Any

from tfrl.config.fields import (
    AUTO,
    FRACTION,
    POSITIVE,
    Condition,
    Limits,
    derived,
    setting,
)

MONITORED_STEPS = 100_000  # A monitor learns from so many of the newest steps.
_WITH_A_DATASET = Condition("runs with a dataset", lambda c: bool(c.dataset))
RECURRENT = Condition("runs with recurrent=gru or lstm", lambda c: c.recurrent != "none")


# fmt: off
@dataclass(frozen=True)
class RewardSettings:
    """Rewards"""

    gamma: float = setting(0.99, "Discount per step.", FRACTION)
    reward_scale: float | str = derived(lambda c: AUTO if c.reward_clip is None else 1.0, "Multiplies rewards for learning; logs stay raw. auto follows the returns seen, so that units do not matter. Default: auto, or 1 with reward_clip.", POSITIVE, choices=(AUTO,), inherited=True)
    reward_clip: float | None = setting(None, "Clips rewards to plus or minus this, before reward_scale; logs stay raw.", POSITIVE)


@dataclass(frozen=True)
class BatchSettings:
    """Batches"""

    batch_size: int = setting(128, "Steps in the batch of one gradient update.", POSITIVE)
    history: int = derived(lambda c: 2 if RECURRENT.holds(c) else 1, "The policy sees this many recent observations, with the actions between them. Default: 1, or 2 with recurrent.", Limits("from 1 to 1,000", lambda x: 1 <= x <= 1_000), inherited=True)
    sequence_steps: int = setting(16, "Steps through which a recurrent layer learns at a time.", POSITIVE, only=RECURRENT)


@dataclass(frozen=True)
class DatasetSettings:
    """Logged episodes"""

    dataset: str | None = setting(None, "A CSV or Parquet file, a DataFrame, or a local Minari dataset. bc and iql learn from it alone; for other agents it is half of each batch.", resumable=True)
    dataset_columns: dict[str, Any] = setting({}, "Which of the table's columns are the episode, step, observation, next_observation, action, reward, terminated, truncated, action_mask and propensity, and which hold categories.", only=_WITH_A_DATASET)
# fmt: on
