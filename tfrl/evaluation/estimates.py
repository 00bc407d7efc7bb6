"""Estimates a policy's mean return from a log, by playing it in simulators learnt from that log."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfrl.common.seeding import generator
from tfrl.datasets.dataset import Dataset, actions_in
from tfrl.evaluation.comparison import KEEP_BASELINE, UNSURE, USE_POLICY
from tfrl.evaluation.findings import Finding
from tfrl.evaluation.players import Predictor
from tfrl.evaluation.statistics import Interval
from tfrl.spaces.interface import NEXT_STATE, STATE

if TYPE_CHECKING:
    from tfrl.evaluation.log_model import Steps

_MODELS, _STUDENT = 5, 2.132  # For 90% confidence, with four degrees of freedom.
_STEPS_TO_PLAY, _FEWEST_TO_PLAY, _LONGEST_STRETCH = 20_000, 40, 500
_FEWEST_STEPS, _FEWEST_BLOCKS, _MOST_INPUTS = 30, 20, 2_000
# A step is unusual if 9 in 10 logged ones lie nearer to others, and strange if 99 in 100 do.
_MOST_UNUSUAL, _MOST_STRANGE = 0.8, 0.5
_ERROR_OF_A_STRANGE_STEP = 0.5  # In standard deviations of the logged rewards.
_MOST_TO_OUTLAST_THE_LOG = 0.1


@dataclasses.dataclass(frozen=True)
class Estimate:
    """What `Policy.estimate` returns. If the log allows no estimate, the first two are None."""

    estimated_return: float | None
    estimate_interval: Interval | None  # With 90% confidence.
    logged_mean_return: float
    findings: list[dict[str, str]]  # Each has a `code` and a `message`.

    @property
    def decision(self) -> str:
        """Between the policy and whatever made the log."""
        if self.findings or not self.estimate_interval:
            return UNSURE
        low, high = np.subtract(self.estimate_interval, self.logged_mean_return)
        return USE_POLICY if low > 0 else KEEP_BASELINE if high < 0 else UNSURE


class _Played(NamedTuple):
    returns: np.ndarray
    steps: int
    places: np.ndarray  # Of some of the steps.
    share_cut: float  # Of the episodes, by the log's lengths.


class Estimator:
    """Each model learns from another resampling of the log, so their spread is the error's."""

    def __init__(self, dataset: Dataset, seed: int = 0, held_out: np.ndarray | None = None) -> None:
        """With `held_out` rows, the networks learn from the rest, and only those correct them.

        A policy that learnt from the rest then gains nothing by the luck in them.
        """
        self._dataset, self._seed, is_step = dataset, seed, dataset.episodes.is_step
        self._judged = (is_step if held_out is None else held_out)[is_step]
        self._obstacle = _obstacle(dataset, int(self._judged.sum()))
        if self._obstacle:
            return
        from tfrl.evaluation.log_model import LogModel, Steps, Support

        rng = generator(seed, "estimate")
        self._steps = steps = Steps(dataset, rng)
        self._support = Support(steps, rng)
        self._firsts, self._lengths, self._has_ended = _stretches(steps)
        self._blocks = steps.episode
        if len(np.unique(steps.episode[self._judged])) < _FEWEST_BLOCKS:
            size = max(1, self._judged.sum() // _FEWEST_BLOCKS)
            self._blocks = np.arange(len(steps.episode)) // size
        fair = self._support.without_confounding(dataset.propensities)
        taught = self._judged if self._judged.all() else ~self._judged
        self._models = []
        for _ in range(_MODELS):
            weights = rng.exponential(size=self._blocks[-1] + 1)[self._blocks]
            model = LogModel(steps, weights * fair * taught, weights * fair * self._judged, rng)
            self._models.append((model, weights[self._firsts]))

    def estimate(self, policy: Predictor) -> Estimate:
        logged = self._dataset.mean_return()
        if self._obstacle:
            return Estimate(None, None, logged, _weak_support(self._obstacle))
        rng = generator(self._seed, "estimate", "play")
        played = [self._play(policy, model, weights, rng) for model, weights in self._models]
        in_an_episode = len(self._firsts) / self._dataset.count
        means = [one.returns.mean() * in_an_episode for one in played]
        length = np.mean([one.steps / len(one.returns) for one in played]) * in_an_episode
        unusual, strange = self._support.shares_far(np.concatenate([x.places for x in played]))
        # Five models can agree by chance, and they all guess where the log has nothing.
        error = max(np.std(means, ddof=1), self._logged_error())
        guessed = max(0, strange - 0.01) * length * self._steps.rewards.std()
        margin = math.hypot(_STUDENT * error, _ERROR_OF_A_STRANGE_STEP * guessed)
        mean, doubt = float(np.mean(means)), None
        if unusual > _MOST_UNUSUAL or strange > _MOST_STRANGE:
            doubt = (
                f"The log has few steps like {unusual:.0%} of those that the policy would take. "
                "Log more variety, or log a careful trial of the policy."
            )
        elif (~self._has_ended).sum() == 1 < len(self._firsts) and (
            np.mean([one.share_cut for one in played]) > _MOST_TO_OUTLAST_THE_LOG
        ):
            doubt = (
                "The policy's episodes would outlast the longest logged one, and the estimate "
                f"counts only those {self._lengths.max():,} steps."
            )
        return Estimate(mean, (mean - margin, mean + margin), logged, _weak_support(doubt))

    def _play(
        self, policy: Predictor, model: Any, weights: np.ndarray, rng: np.random.Generator
    ) -> _Played:
        from tfrl.evaluation.log_model import drawn

        steps, interface = self._steps, policy.interface
        count = min(_STEPS_TO_PLAY, 4 * len(steps.rewards)) / self._lengths.mean()
        chosen = drawn(weights, max(_FEWEST_TO_PLAY, round(count)), rng)
        # One that terminated had at least so long to go: it gets the length of one that had.
        limits = np.sort(self._lengths[~self._has_ended])
        others = limits[rng.integers(np.searchsorted(limits, self._lengths[chosen]), len(limits))]
        horizons = np.where(self._has_ended[chosen], others, self._lengths[chosen])
        states, playing = steps.states[self._firsts[chosen]], np.arange(len(chosen))
        carried = np.zeros((len(chosen), interface.state_size), np.float32)
        returns, places, taken, cut = np.zeros(len(chosen)), [], 0, 0
        for length in range(1, horizons.max() + 1):
            inputs = steps.observations(states) | {STATE: carried}
            outputs = policy.predict(interface.as_inputs(inputs))
            actions, is_over = actions_in(outputs, interface.actions), horizons[playing] == length
            seen = rng.random(len(states)) * self._lengths.mean() * len(chosen) < 500
            places.append(steps.places(states, actions)[seen])
            states, rewards, terminated = model.step(states, actions, is_over, rng)
            returns[playing] += rewards
            taken, cut = taken + len(playing), cut + (is_over & ~terminated).sum()
            goes_on = ~(terminated | is_over)
            if not goes_on.any():
                break
            states, playing = states[goes_on], playing[goes_on]
            carried = outputs.get(NEXT_STATE, carried)[goes_on]
        return _Played(returns, taken, np.concatenate(places), cut / len(chosen))

    def _logged_error(self) -> float:
        """The standard error of the mean return of the rows that are judged."""
        steps, blocks = self._steps, np.unique(self._blocks[self._judged], False, True)[1]
        totals = np.bincount(blocks, steps.rewards[self._judged])
        shares = np.bincount(blocks, 1 / steps.lengths[steps.episode[self._judged]])
        error = np.linalg.norm(totals - shares * totals.sum() / shares.sum()) / shares.sum()
        return float(error * len(steps.lengths) / self._dataset.count)


def _stretches(steps: "Steps") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first step and the length of each, and whether it terminated.

    Where nothing terminates, long episodes are played in parts, side by side.
    """
    starts = np.cumsum(steps.lengths) - steps.lengths
    is_first = np.arange(len(steps.episode)) == starts[steps.episode]
    if not steps.terminated.any():
        size = np.ceil(steps.lengths / np.ceil(steps.lengths / _LONGEST_STRETCH))[steps.episode]
        is_first = (np.arange(len(steps.episode)) - starts[steps.episode]) % size == 0
    firsts = np.flatnonzero(is_first)
    lengths = np.diff(firsts, append=len(is_first))
    return firsts, lengths, steps.terminated[firsts + lengths - 1]


def _obstacle(dataset: Dataset, steps: int) -> str | None:
    leaves = dataset.interface.leaves
    inputs = sum(sum(count for _, count in x.categories) or x.size for x in leaves)
    if not dataset.is_ordered:
        return "The rows are in no order, so episodes have no start. Name their episode and step."
    if (
        inputs > _MOST_INPUTS
        or dataset.interface.observations.sets
        or any(x.is_camera for x in leaves)
    ):
        return f"No return is estimated from pictures, sets or over {_MOST_INPUTS:,} inputs."
    if steps < _FEWEST_STEPS:
        return f"{steps} steps are too few to estimate a return from. Log more episodes."
    return None


def _weak_support(message: str | None) -> list[dict[str, str]]:
    return [dataclasses.asdict(Finding("weak_support", message))] if message else []
