"""The result of an evaluation, and its statistics."""

import dataclasses
import math
import statistics

from tfrl.envs.validation import TASK_RETURN


@dataclasses.dataclass(frozen=True)
class Evaluation:
    returns: list[float]
    lengths: list[int]
    capped_episodes: int  # Cut short by evaluation's own limit, not by the environment.
    # One value per episode: the last of an info key, or the mean of an uncertainty output.
    info: dict[str, list[float]]
    uncertainty: dict[str, list[float]]
    baseline_returns: list[float] = dataclasses.field(default_factory=list)  # On the same seeds.
    # For a policy with a monitor: the step of each episode's first alarm, from 1, or None.
    alarm_steps: list[int | None] | None = None
    # Each episode's sum of the numbers beside the reward, such as `task_return`.
    channels: dict[str, list[float]] = dataclasses.field(default_factory=dict)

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
    def confidence_interval(self) -> tuple[float, float] | None:
        return _interval(self.returns)

    @property
    def baseline_mean_return(self) -> float | None:
        return statistics.fmean(self.baseline_returns) if self.baseline_returns else None

    @property
    def mean_advantage(self) -> float | None:
        """By how much the policy beat the baseline, in the episodes that both played."""
        return statistics.fmean(self._advantages()) if self.baseline_returns else None

    @property
    def advantage_interval(self) -> tuple[float, float] | None:
        return _interval(self._advantages())

    def _advantages(self) -> list[float]:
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


def _interval(values: list[float]) -> tuple[float, float] | None:
    """95% for the mean, by Student's t. One value gives none."""
    if len(values) < 2:
        return None
    from scipy.special import stdtrit

    error = statistics.stdev(values) / math.sqrt(len(values))
    mean, margin = statistics.fmean(values), float(stdtrit(len(values) - 1, 0.975)) * error
    return mean - margin, mean + margin
