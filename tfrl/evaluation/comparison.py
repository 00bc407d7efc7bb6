"""Plays a policy against its baselines on test episodes, until the answer is clear."""

import functools
import itertools
import statistics
import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tfrl.envs.validation import EnvFault
from tfrl.evaluation.compliance import Standing, are_clearly_missed, are_met, are_shown
from tfrl.evaluation.episodes import STEPS_TO_BE_ONE_EPISODE, Allowance, Scorecard
from tfrl.evaluation.statistics import Interval, Tails, interval

USE_POLICY, KEEP_BASELINE, UNSURE = "use_policy", "keep_baseline", "unsure"
_MISS, _USUAL_EPISODES, FEWEST_EPISODES, _MOST_EPISODES = 0.05, 25, 2, 12_800


class Experience(NamedTuple):
    """What training has shown to be possible."""

    rewards: Tails = Tails()
    recent_returns: Tails = Tails()
    ranges: Mapping[str, np.ndarray] = {}  # The lowest and highest values of each leaf of numbers.


class Lead(NamedTuple):
    card: Scorecard  # The baseline's.
    episodes: int  # That both played.
    mean: float
    interval: Interval | None
    standings: list[Standing]  # The baseline's.


class Comparison(NamedTuple):
    decision: str
    policy: Scorecard
    interval: Interval | None  # Of the policy's mean return.
    leads: dict[str, Lead]
    is_one_episode: bool
    rare_loss: float  # The largest of one step in training that the test could have missed.
    standings: list[Standing]

    @property
    def strongest(self) -> str | None:
        """Among those that meet the constraints, if any does."""
        ranks = {name: (not are_met(x.standings), x.mean) for name, x in self.leads.items()}
        return min(ranks, key=ranks.__getitem__, default=None)


def compare(
    policy: Scorecard,
    baselines: Mapping[str, Scorecard],
    allowance: Allowance,
    experience: Experience,
    episodes: int | None = None,
) -> Comparison:
    """Looks at the results each time that the episodes have doubled.

    Look k may err with the chance 5% / (k (k + 1)), and the last takes all that is left. These add
    up to 5%, so the intervals hold although the looks decide when to stop.
    """
    contested, leads, is_complete = dict(baselines), dict[str, Lead](), True
    for look in itertools.count(1):
        wanted = (episodes or _USUAL_EPISODES) * 2 ** (look - 1)
        has_all = _play(policy, contested, wanted, episodes or FEWEST_EPISODES, allowance)
        is_complete &= all(x.failed_episode is None for x in (policy, *contested.values()))
        contested = {name: x for name, x in contested.items() if x and x.failed_episode is None}
        loss, gain, rare_loss = _rare_sizes(policy, experience)
        is_one = policy.is_one_episode and not _is_outsized(rare_loss, policy)
        judge = functools.partial(_lead, policy, experience, max(loss, gain), is_one)
        miss = _MISS / (look * (look + 1))
        now = {name: judge(card, miss) for name, card in contested.items()}
        ours = _standings(policy, is_one, miss)
        is_settled = are_clearly_missed(ours) or (are_shown(ours) and not contested)
        # What a beaten baseline no longer spends may let the others play on.
        is_last = not (has_all or _beaten(now)) or wanted >= _MOST_EPISODES or is_settled
        if is_last:
            miss = _MISS / look
            now = {name: judge(card, miss) for name, card in contested.items()}
            ours = _standings(policy, is_one, miss)
        leads |= now
        lawful = [lead for lead in leads.values() if are_met(lead.standings)]
        is_sure = policy.steps >= STEPS_TO_BE_ONE_EPISODE
        if is_one and (is_sure or is_last):
            is_behind = is_sure and any(
                (x.mean < 0 or not are_met(ours)) and x.card.is_one_episode for x in lawful
            )
            decision = KEEP_BASELINE if is_behind else UNSURE
            return Comparison(decision, policy, None, leads, True, 0, ours)
        contested = {name: contested[name] for name in now if name not in _beaten(now, is_last)}
        is_behind = any(
            lead.interval and lead.interval[1] < 0 and (is_last or are_shown(lead.standings))
            for lead in (now[name] for name in contested)
        )
        if is_behind or is_last or (are_shown(ours) and not contested):
            is_behind |= are_clearly_missed(ours) and bool(lawful)
            is_ahead = bool(leads) and is_complete and not contested and are_shown(ours)
            decision = KEEP_BASELINE if is_behind else USE_POLICY if is_ahead else UNSURE
            if not np.ptp(policy.returns):  # An unseen episode may go as the nearest baseline's do.
                loss = max(loss, min((abs(lead.mean) for lead in leads.values()), default=0))
            own = interval(policy.returns, miss, loss, gain)
            return Comparison(decision, policy, own, leads, False, rare_loss, ours)
    raise AssertionError


def _lead(
    policy: Scorecard,
    experience: Experience,
    reach: float,
    is_one: bool,
    card: Scorecard,
    miss: float,
) -> Lead:
    """Either side may be the one that a rare event hits, so its `reach` widens both ends."""
    leads = policy.leads_over(card)
    if not np.ptp(leads):  # Ties show nothing of how far an episode can differ. Other numbers do.
        rewards = np.append(experience.rewards.lowest[:1], experience.rewards.highest[-1:])
        reach = max(reach, abs(leads[0]), np.ptp(policy.returns), np.ptp(np.append(rewards, 0)))
    ends = None if is_one else interval(leads, miss, reach, reach)
    standings = _standings(card, is_one and card.is_one_episode, miss)
    return Lead(card, len(leads), statistics.fmean(leads), ends, standings)


def _standings(card: Scorecard, is_one: bool, miss: float) -> list[Standing]:
    return [x._replace(interval=None) if is_one else x for x in card.standings(miss)]


def _beaten(leads: Mapping[str, Lead], is_last: bool = False) -> list[str]:
    """By the policy's return, or by a constraint."""
    return [
        name
        for name, lead in leads.items()
        if (lead.interval and lead.interval[0] > 0)
        or are_clearly_missed(lead.standings)
        or (is_last and not are_met(lead.standings))
    ]


def _rare_sizes(policy: Scorecard, experience: Experience) -> tuple[float, float, float]:
    """The largest loss and gain that the test could have missed, and that loss within one step."""
    lengths = policy.columns["length"]
    usual_reward = statistics.median(x / n for x, n in zip(policy.returns, lengths, strict=True))
    of_steps = experience.rewards.rare_sizes(usual_reward, sum(lengths))
    of_episodes = experience.recent_returns.rare_sizes(
        statistics.median(policy.returns), len(policy)
    )
    return max(of_steps[0], of_episodes[0]), max(of_steps[1], of_episodes[1]), of_steps[0]


def _is_outsized(loss: float, policy: Scorecard) -> bool:
    return loss > 10 * abs(statistics.median(policy.returns))


def _play(
    policy: Scorecard,
    baselines: Mapping[str, Scorecard],
    count: int,
    at_least: int,
    allowance: Allowance,
) -> bool:
    """The run itself is sound, so a fault ends it only if the policy has no score at all."""
    sound = {f"The baseline {name}": card for name, card in baselines.items()}
    sound = {"The policy": policy, **sound}
    while policy.failed_episode is None:
        try:
            return allowance.play(list(sound.values()), count, at_least)
        except EnvFault as fault:
            name = next(name for name, card in sound.items() if card.failed_episode is not None)
            if sound.pop(name) is policy and len(policy) < at_least:
                raise
            warnings.warn(f"{name} could not play all its test episodes: {fault}", stacklevel=1)
    return False
