"""Tells from random play whether negamax gives a game's true values."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrl.common.seeding import generator
from tfrl.envs import games, random_play
from tfrl.evaluation.baselines import RANDOM, Baseline
from tfrl.evaluation.opponents import Rival, random_turns
from tfrl.spaces.masks import MASK

_MOST_CODES = 16  # A number with no more values may be a code, such as 1 for mine and 2 for yours.
_MOST_NUMBERS = 20_000  # In a view that is compared. Chess has 7,104.
_OPENINGS = 16


class Duel(NamedTuple):
    """Two players take turns, and one wins what the other loses."""

    moves: int  # In a random game.
    hides_nothing: bool  # Each player sees all that the other does.


def as_a_duel(game: Any) -> Duel | None:
    if len(game.agents) != 2 or not games.is_turn_based(game.game):
        return None
    moves, paid, finished, views = 0, 0.0, [], []
    for turn, sight in random_turns(game):
        moves, paid = moves + (not sight.ended), (paid if turn else 0) + sight.reward
        if sight.ended and len(game.game.agents) == 1:
            finished.append(paid)
        elif not sight.ended:
            with contextlib.suppress(Exception):  # It need not show a player who is waiting.
                both = [_numbers(game.game.observe(agent)) for agent in game.agents]
                views += [both] * (both[0].size <= _MOST_NUMBERS)
    if not (moves and finished) or not np.allclose(finished, 0, atol=1e-5):
        return None
    is_shown = len(views) == moves and len({x.shape for both in views for x in both}) == 1
    is_shared = is_shown and _tell_the_same(*np.swapaxes(views, 0, 1))
    return Duel(max(1, moves // len(finished)), is_shared and _shows_the_opening(game))


def _shows_the_opening(game: Any) -> bool:
    """A game of simultaneous moves may ask for them in turn, and keep the first a secret."""
    move, outcomes = Rival(Baseline(RANDOM))(game.spaces[0], generator(0, "openings")), set()
    with random_play.global_generators_kept(), contextlib.suppress(Exception):  # A run names it.
        for _ in range(_OPENINGS):
            first = next(episode := games.sights(game.game, 0))
            second = episode.send(move(first.observation, first.mask))
            outcomes.add((_numbers(second.observation).tobytes(), float(second.reward)))
    return len(outcomes) > 1


def _numbers(observation: Any) -> np.ndarray:
    """Without the mask, which is empty for a player who is waiting."""
    if isinstance(observation, Mapping):
        return np.concatenate([_numbers(x) for key, x in observation.items() if key != MASK])
    return np.array(observation, np.float32).ravel()


def _tell_the_same(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two players' `[turns, numbers]` differ only in their order, signs or codes.

    Views that are equal show nothing: `observe` may give the mover's, whoever asks.
    """

    def pattern(values: np.ndarray) -> bytes:
        codes, firsts, places = np.unique(values, return_index=True, return_inverse=True)
        return (firsts[places] if len(codes) <= _MOST_CODES else np.abs(values)).tobytes()

    ours, theirs = ({pattern(x) for x in view.T if np.ptp(x)} for view in (first, second))
    return ours == theirs and not np.array_equal(first, second)
