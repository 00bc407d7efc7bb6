"""Chooses among a run's snapshots, on validation episodes that all of them play."""

import warnings
from collections.abc import Sequence

import numpy as np

from tfrl.envs.validation import EnvFault
from tfrl.evaluation.episodes import Allowance, Scorecard
from tfrl.evaluation.statistics import student_margin

_FEWEST_TO_DROP, _MOST_EPISODES = 5, 400
# Taking an equal snapshot in error costs nothing, so this asks for less than a verdict does.
_CHANCE_TO_ERR, _CHANCE_TO_STOP_IN_ERROR = 0.1, 0.01


def ranked(returns: Sequence[Sequence[float]]) -> list[int]:
    """Best first, by the episodes that all have played. The later wins a tie."""
    count = min(map(len, returns))
    return sorted(range(len(returns)), key=lambda i: (-np.mean(returns[i][:count]), -i))


def choose(cards: Sequence[Scorecard], allowance: Allowance) -> int:
    """The latest of `cards` that is not clearly worse than the best."""
    left, last = list(range(len(cards))), len(cards) - 1
    while len(left) > 1:
        order = [left[i] for i in ranked([cards[i].returns for i in left])]
        played = min(len(cards[i]) for i in left)
        if played >= _FEWEST_TO_DROP:
            left = [i for i in left if _is_in_the_running(cards, i, order[0])]
        if len(left) == 1 or played >= _MOST_EPISODES:
            break
        wanted = [cards[i] for i in left]
        if len(left) > 2 and not allowance.covers(
            2 * sum(x.cost(2 * played)[0] for x in wanted), 0
        ):
            left.remove(next(i for i in reversed(order) if i in left and i != last))
            continue
        try:
            # One episode can tell nothing, so a snapshot that leads in it gets a second.
            if not allowance.play(wanted, 2 * played, 1 if order[0] == last else 2):
                break
        except EnvFault as fault:  # There is a policy to deliver all the same.
            warnings.warn(f"The choice among snapshots was cut short: {fault}", stacklevel=1)
            break
    best = cards[left[ranked([cards[i].returns for i in left])[0]]]
    return max(i for i in left if not _is_ahead(best, cards[i], _CHANCE_TO_ERR))


def _is_in_the_running(cards: Sequence[Scorecard], index: int, best: int) -> bool:
    """Not if it is clearly behind, or if it ties with the later best in every episode."""
    is_a_tie = index < best and not _leads(cards[best], cards[index]).any()
    return not is_a_tie and not _is_ahead(cards[best], cards[index], _CHANCE_TO_STOP_IN_ERROR)


def _is_ahead(one: Scorecard, other: Scorecard, miss: float) -> bool:
    leads = _leads(one, other)
    return len(leads) > 1 and leads.mean() > student_margin(leads, miss)


def _leads(one: Scorecard, other: Scorecard) -> np.ndarray:
    count = min(len(one), len(other))
    return np.subtract(one.returns[:count], other.returns[:count])
