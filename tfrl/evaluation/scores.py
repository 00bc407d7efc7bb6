"""The result of an evaluation, and its statistics."""

import dataclasses
import math
import statistics
from typing import Any

from tfrl.envs.steps import TASK_RETURN
from tfrl.evaluation.statistics import Interval, interval


@dataclasses.dataclass(frozen=True)
class Evaluation:
    returns: list[float]
    lengths: list[int]
    capped_episodes: int  # Cut short by evaluation's own limit, not by the environment.
    # One value per episode: an entry of info_keys, or the mean of an uncertainty output.
    info: dict[str, list[float]]
    uncertainty: dict[str, list[float]]
    # Each baseline's returns in the same episodes, by its name.
    baselines: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    # For a policy with a monitor: the step of each episode's first alarm, from 1, or None.
    alarm_steps: list[int | None] | None = None
    # Each episode's sum of the numbers beside the reward, such as `task_return`.
    channels: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    is_one_episode: bool = False  # All were alike, so together they say no more than one.
    # For each of the run's: `constraint`, `value`, `interval` and `is_met`.
    constraints: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    # In a game with opponents, for each side: `mean_return`, `wins`, `draws` and `losses`.
    seats: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)
    # Where the baselines were its opponents: the policy's lead over each, in each game.
    leads: dict[str, list[float]] = dataclasses.field(default_factory=dict)

    @property
    def episodes(self) -> int:
        return len(self.returns)

    @property
    def mean_return(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def mean_task_return(self) -> float | None:
        """Of the environment's own rewards, if a wrapper may have changed them."""
        mean = _mean(self.channels.get(TASK_RETURN, []))
        return None if math.isnan(mean) else mean

    @property
    def std_return(self) -> float:
        return statistics.pstdev(self.returns)

    @property
    def confidence_interval(self) -> Interval | None:
        return None if self.is_one_episode else interval(self.returns)

    @property
    def baseline_returns(self) -> list[float]:
        """Of the strongest baseline."""
        return max(self.baselines.values(), key=statistics.fmean, default=[])

    @property
    def baseline_mean_return(self) -> float | None:
        return statistics.fmean(self.baseline_returns) if self.baseline_returns else None

    @property
    def mean_advantage(self) -> float | None:
        """By how much the policy beat the baseline, in the episodes that both played."""
        return statistics.fmean(self._advantages()) if self.baseline_returns else None

    @property
    def advantage_interval(self) -> Interval | None:
        return None if self.is_one_episode else interval(self._advantages())

    def _advantages(self) -> list[float]:
        if self.leads:
            return self.leads[max(self.leads, key=lambda x: statistics.fmean(self.baselines[x]))]
        pairs = zip(self.returns, self.baseline_returns, strict=False)
        return [ours - theirs for ours, theirs in pairs]

    def scores(self) -> dict[str, float]:
        """The means over episodes, as one row."""
        columns = self.uncertainty | self.channels | self.info
        extras = {name: _mean(values) for name, values in columns.items()}
        return {"mean_return": self.mean_return, "std_return": self.std_return, **extras}


def _mean(values: list[float]) -> float:
    present = [value for value in values if not math.isnan(value)]
    return sum(present) / len(present) if present else math.nan
