"""Searches for the best fixed action that meets the constraints, within an allowance."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrl.envs.validation import EnvFault
from tfrl.evaluation.environments import Stream
from tfrl.evaluation.episodes import Allowance, Evaluator, Scorecard
from tfrl.evaluation.players import ConstantPlayer
from tfrl.evaluation.selection import ranked
from tfrl.spaces.actions import Actions

_MOST_OPTIONS_TO_TRY_ALL, _MOST_TRIED, _FINALISTS = 32, 150, 8
_STEPS_TO_SCREEN, _SMALLEST_MOVE = 100, 2**-8
_LEVELS = (0.5, 0, 1, 0.25, 0.75, 0.125, 0.875, 0.375, 0.625)


def typical_action(actions: Actions, card: Scorecard) -> np.ndarray:
    """The median of each part of what a player did, in the agent's form."""
    some = card.samples[:: 1 + len(card.samples) // 50]
    taken = np.array([actions.from_env(action) for _, action in some])
    return np.asarray(np.sort(taken, axis=0)[len(taken) // 2])


def best_constant(
    evaluator: Evaluator, stream: Stream, guess: np.ndarray, like: Scorecard, allowance: Allowance
) -> np.ndarray:
    """It starts from `guess`, and expects an episode to cost what one of `like` did."""
    search = _Search(evaluator, stream, like, allowance)
    start = search.point_of(guess)
    with contextlib.suppress(_Spent):
        search.explore(start)
    return search.action_at(search.winner(start))


class _Spent(Exception):
    pass


class _Search:
    """A point has a number from 0 to 1 for each choice and each amount."""

    def __init__(
        self, evaluator: Evaluator, stream: Stream, like: Scorecard, allowance: Allowance
    ) -> None:
        self._evaluator = evaluator
        self._stream = stream
        self._allowance = allowance
        self._like = like
        self._actions = actions = evaluator.probed.interface.actions
        self._spans = np.array([n - 1 for n in actions.choices] + [2] * actions.amounts)
        self._is_amount = np.arange(len(self._spans)) >= len(actions.choices)
        self._tried: dict[str, tuple[np.ndarray, Scorecard | None]] = {}
        self._episodes = int(np.clip(_STEPS_TO_SCREEN / np.mean(like.columns["length"]), 2, 25))
        is_a_list = len(self._spans) == 1 and not actions.amounts
        points = min(_MOST_TRIED, 2 * actions.size if is_a_list else 10 + 30 * len(self._spans))
        while self._episodes > 1 and not allowance.covers(
            *like.cost(len(like) + points * self._episodes)
        ):
            self._episodes //= 2

    def point_of(self, action: np.ndarray) -> np.ndarray:
        return np.asarray((action.ravel() + self._is_amount) / np.maximum(self._spans, 1))

    def action_at(self, point: np.ndarray) -> np.ndarray:
        values = np.where(self._is_amount, 2 * point - 1, np.round(point * self._spans))
        return values.astype(self._actions.dtype).reshape(self._actions.shape)

    def explore(self, start: np.ndarray) -> None:
        """Tries likely points, and then moves the best along each axis, by ever smaller steps."""
        best, move, axes = max(self._guesses(start), key=self._score), 0.25, np.eye(len(start))
        while move >= _SMALLEST_MOVE:
            before = best
            for direction in (np.ones(len(start)), *axes):
                moved = (np.clip(best + sign * move * direction, 0, 1) for sign in (1, -1))
                best = max(best, *moved, key=self._score)
            move /= 2 if best is before else 1

    def winner(self, start: np.ndarray) -> np.ndarray:
        """Successive halving, on more episodes."""
        left = [(point, card) for point, card in self._tried.values() if card]
        keep = _FINALISTS if self._actions.amounts else max(_FINALISTS, len(left) // 2)
        while len(left) > 1:
            cards = [card for _, card in reversed(left)]  # The earlier wins a tie.
            order = ranked([x.returns for x in cards], list(map(_doubt, cards)))
            left = [left[-1 - i] for i in order[: min(keep, len(left))]]
            cards, keep = [card for _, card in left], max(1, len(left) // 2)
            try:
                is_spent = len(left) > 1 and not self._allowance.play(
                    cards, 2 * min(map(len, cards))
                )
            except EnvFault:
                is_spent = True
            keep = 1 if is_spent else keep
        return left[0][0] if left else start

    def _guesses(self, start: np.ndarray) -> Iterator[np.ndarray]:
        yield start
        if self._actions.amounts:  # Doing nothing is often hard to beat.
            with contextlib.suppress(ValueError):
                nothing = _zeros_like(self._actions.to_env(self.action_at(start)[None])[0])
                yield self.point_of(self._actions.from_env(nothing))
        yield from (np.full(len(start), level) for level in _LEVELS)
        if (
            len(start) == 1
            and not self._actions.amounts
            and self._spans[0] < _MOST_OPTIONS_TO_TRY_ALL
        ):
            yield from np.linspace(0, 1, self._spans[0] + 1)[:, None]

    def _score(self, point: np.ndarray) -> tuple[float, float]:
        action = self.action_at(point)
        key = repr(self._actions.to_env(action[None])[0])
        if key not in self._tried:
            steps, seconds = self._like.cost(len(self._like) + self._episodes)
            is_first = not self._tried  # One constant alone is no comparison.
            if len(self._tried) == _MOST_TRIED or not self._allowance.covers(
                (1 + is_first) * steps, seconds
            ):
                raise _Spent
            card = Scorecard(self._evaluator, ConstantPlayer(self._actions, action), self._stream)
            self._tried[key] = point, card
            try:  # Its episodes may last far longer than those before it.
                if not self._allowance.play([card], self._episodes):
                    raise _Spent
                self._like = card
            except EnvFault:  # A fixed action may well drive a simulator beyond its limits.
                self._tried[key] = point, None
        found = self._tried[key][1]
        return (-_doubt(found), float(np.mean(found.returns))) if found else (-np.inf, -np.inf)


def _doubt(card: Scorecard) -> float:
    """Its shortfall, with a margin. Without one the best would be beyond a limit by luck."""
    return sum(x.worst_shortfall if x.interval else x.shortfall for x in card.standings(0.5))


def _zeros_like(action: Any) -> Any:
    if isinstance(action, dict):
        return {key: _zeros_like(part) for key, part in action.items()}
    return tuple(map(_zeros_like, action)) if isinstance(action, tuple) else np.zeros_like(action)
