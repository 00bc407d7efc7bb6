"""The settings of experience: what a reward counts for, and how replay is kept and drawn."""

from dataclasses import dataclass

from tfrl.config.fields import AUTO, FRACTION, NOT_NEGATIVE, POSITIVE, derived, group, setting, when
from tfrl.envs.settings import LOCAL

_PRIORITIZED = when("prioritized", True)


# fmt: off
@dataclass(frozen=True)
class RewardSettings:
    """Rewards"""

    gamma: float = setting(0.99, "Discount per step.", FRACTION)
    reward_scale: float | str = derived(lambda c: AUTO if c.reward_clip is None else 1.0, "Multiplies rewards for learning; logs stay raw. auto follows the returns seen, so that units do not matter. Default: auto, or 1 with reward_clip.", POSITIVE, choices=(AUTO,), inherited=True)
    reward_clip: float | None = setting(None, "Clips rewards to plus or minus this, after a numeric reward_scale or before auto; logs stay raw.", POSITIVE)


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
    batch_size: int = setting(128, "Transitions per update.", POSITIVE)
    n_step: int = setting(1, "Rewards summed before bootstrapping.", POSITIVE)
    prioritized: bool = setting(False, "Sample in proportion to error.")
    priority_alpha: float = setting(0.5, "Exponent on priorities; 0 is uniform.", FRACTION, only=_PRIORITIZED)
    priority_beta: float = setting(0.4, "Importance-sampling exponent at the start; it rises to 1.", FRACTION, only=_PRIORITIZED)
    priority_beta_steps: int = derived(lambda c: c.steps, "Step at which beta reaches 1. Default: steps.", POSITIVE, only=_PRIORITIZED)
    save_replay: bool = setting(True, "Without it checkpoints are small, and a resumed run is not exact.", resumable=True)
    rewards: RewardSettings = group(RewardSettings)
    ratio: ReplayRatio = group(ReplayRatio)
# fmt: on
