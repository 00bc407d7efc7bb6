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
# Several snapshots are each looked at several times, so one look may err by 1% at each end.
_CHANCE_TO_BE_UNSAFE, _ERRORS_IN_A_MARGIN = 0.02, 2.33
_FEWEST_TO_BE_SAFE, _MOST_TO_BE_SAFE = 20, 10_000
_HOPELESS, _FOR_ALL_ALIKE = 0.01, 0.25  # A chance, and a share of the allowance.


def ranked(returns: Sequence[Sequence[float]], shortfalls: Sequence[float] = ()) -> list[int]:
    """Best first: by the shortfall under constraints, then by the episodes that all have played.

    The later wins a tie.
    """
    count, short = min(map(len, returns)), shortfalls or [0] * len(returns)
    return sorted(range(len(returns)), key=lambda i: (short[i], -np.mean(returns[i][:count]), -i))


def choose(cards: Sequence[Scorecard], allowance: Allowance, rare_loss: float = 0) -> int:
    """Among those whose intervals meet the constraints, or else the one that comes nearest.

    Training has met the `rare_loss`, and these episodes may not. So an earlier snapshot must lead
    by more than luck with it could give.
    """
    if not cards[0].evaluator.constraints:
        return _latest_of_the_best(cards, allowance, rare_loss)
    if safe := _safe(cards, allowance):
        return safe[_latest_of_the_best([cards[i] for i in safe], allowance, rare_loss)]
    return _nearest(cards, allowance)


def _nearest(cards: Sequence[Scorecard], allowance: Allowance) -> int:
    """Successive halving, by how far beyond the limits each mean lies, and then each interval."""

    def distance(index: int) -> tuple[float, float]:
        standings = cards[index].standings(_CHANCE_TO_BE_UNSAFE)
        return cards[index].shortfall, sum(one.worst_shortfall for one in standings)

    left, count = ranked([card.returns for card in cards]), _FEWEST_TO_BE_SAFE
    while len(left) > 1:
        try:
            allowance.play([cards[i] for i in left], count)
        except EnvFault as fault:
            _warn_of(fault)
            break
        left, count = sorted(left, key=distance)[: len(left) // 2], 3 * count
    return min(left, key=distance)


def _safe(cards: Sequence[Scorecard], allowance: Allowance) -> list[int]:
    """Each turn goes to the card that may add most to the best safe return."""
    first = allowance.steps_left * _FOR_ALL_ALIKE / sum(card.steps / len(card) for card in cards)
    turn, count = list(cards), int(min(first, _MOST_EPISODES / 4))
    spent: set[Scorecard] = set()
    while True:
        try:
            if not allowance.play(turn, count) and len(turn) == 1:
                spent.update(turn)
        except EnvFault as fault:
            _warn_of(fault)
            spent.update(cards)
        longest = max(cards, key=len)
        leads = [_leads(card, longest) for card in cards]
        means = np.array([lead.mean() for lead in leads])
        safe = [i for i, card in enumerate(cards) if is_safe(card)]
        floor = means[safe].max() if safe else means.min() - (np.ptp(means) or 1)
        hopes = {
            card: chance * (lead.mean() + lead.std() / np.sqrt(len(lead)) - floor)
            for i, (card, lead) in enumerate(zip(cards, leads, strict=True))
            if i not in safe and card not in spent
            if (chance := _chance_to_be_safe(card, longest, allowance)) > _HOPELESS
        }
        if max(hopes.values(), default=0) <= 0:
            return safe
        turn = [max(reversed(hopes), key=hopes.__getitem__)]
        count = len(turn[0]) + max(_FEWEST_TO_DROP, len(turn[0]) // 2)


def is_safe(card: Scorecard) -> bool:
    standings = card.standings(_CHANCE_TO_BE_UNSAFE)
    return len(card) >= _FEWEST_TO_BE_SAFE and not any(one.worst_shortfall for one in standings)


def _chance_to_be_safe(card: Scorecard, longest: Scorecard, allowance: Allowance) -> float:
    """If it played two thirds of what is left. The `longest` shows how hard its episodes were."""
    from scipy.special import ndtr

    if len(card) < _FEWEST_TO_DROP:
        return 1.0
    more = min(allowance.steps_left / 1.5 * len(card) / card.steps, _MOST_TO_BE_SAFE - len(card))
    share, chance = max(more, 0) / (len(card) + max(more, 0)), 1.0
    for one in card.standings(_CHANCE_TO_BE_UNSAFE):
        constraint, value, ends = one
        if not ends or not share:
            return 0.0
        margin = max(map(constraint.excess, ends)) - constraint.excess(value)
        theirs = np.ma.masked_invalid(longest.channel(constraint.expression))
        luck = np.ma.filled(theirs.mean() - theirs[: len(card)].mean(), 0)
        room = -constraint.excess(value + luck) - margin * np.sqrt(1 - share)
        error = np.ptp(ends) / 2 / _ERRORS_IN_A_MARGIN * np.sqrt(share)
        chance *= ndtr(room / error) if error else one.is_met
    return float(chance)


def _warn_of(fault: EnvFault) -> None:
    """There is a policy to deliver all the same."""
    warnings.warn(f"The choice among snapshots was cut short: {fault}", stacklevel=1)


def _latest_of_the_best(cards: Sequence[Scorecard], allowance: Allowance, rare_loss: float) -> int:
    """The latest of `cards` that is not clearly worse than the best."""
    left, last = list(range(len(cards))), len(cards) - 1
    while len(left) > 1:
        order = [left[i] for i in ranked([cards[i].returns for i in left])]
        played = min(len(cards[i]) for i in left)
        if played >= _FEWEST_TO_DROP:
            left = [i for i in left if _is_in_the_running(cards, i, order[0], rare_loss)]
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
        except EnvFault as fault:
            _warn_of(fault)
            break
    best = cards[left[ranked([cards[i].returns for i in left])[0]]]
    return max(i for i in left if not _is_ahead(best, cards[i], _CHANCE_TO_ERR, rare_loss))


def _is_in_the_running(cards: Sequence[Scorecard], index: int, best: int, rare_loss: float) -> bool:
    """Not if it is clearly behind, or if it ties with the later best in every episode."""
    is_a_tie = index < best and not _leads(cards[best], cards[index]).any()
    return not is_a_tie and not _is_ahead(
        cards[best], cards[index], _CHANCE_TO_STOP_IN_ERROR, rare_loss * (best < index)
    )


def _is_ahead(one: Scorecard, other: Scorecard, miss: float, rare_loss: float) -> bool:
    leads = _leads(one, other)
    unseen = rare_loss * -np.log(miss) / len(leads)  # Any more often, and one would have shown.
    return len(leads) > 1 and leads.mean() > student_margin(leads, miss) + unseen


def _leads(one: Scorecard, other: Scorecard) -> np.ndarray:
    count = min(len(one), len(other))
    return np.subtract(one.returns[:count], other.returns[:count])
