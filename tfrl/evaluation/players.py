"""What can play an evaluation's episodes: a policy, a rule, one fixed action, or chance."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.envs.games import TURN, Turn
from tfrl.envs.validation import EnvFault
from tfrl.spaces import masks
from tfrl.spaces.actions import Actions, RowActions, all_from_outputs, of_chosen
from tfrl.spaces.interface import NEXT_STATE, STATE, Interface
from tfrl.spaces.masks import MASK

UNCERTAINTY = ("q_std", "noise_std", "novelty")


class Predictor(NamedTuple):
    """A policy as its export's inputs and outputs."""

    interface: Interface
    predict: Callable[[Arrays], Arrays]


class View(NamedTuple):
    """What the episodes that are still going on show."""

    episodes: np.ndarray  # Their places in the round.
    observations: Arrays
    raw: Callable[[], list[Any]]  # As the environment gave them.


class Player:
    plays_alone = False  # One episode at a time, where the environment allows that.
    chosen: Arrays = {}  # noqa: RUF012 (the value and spreads of a policy's latest actions)

    def begin(self, count: int, rng: np.random.Generator) -> None:
        """A round of `count` episodes starts."""
        self._rng = rng

    def act(self, view: View) -> Any:
        """The environment's action for each episode."""
        raise NotImplementedError


class UniformPlayer(Player):
    def __init__(self, actions: Actions) -> None:
        self._actions = actions

    def act(self, view: View) -> Any:
        return random_actions(self._actions, self._rng, view.observations)


class ConstantPlayer(Player):
    """Where a mask forbids a choice, it takes the nearest option that is allowed."""

    def __init__(self, actions: Actions, action: np.ndarray) -> None:
        """`action` is in the agent's form."""
        self._actions, self._action = actions, action

    def begin(self, count: int, rng: np.random.Generator) -> None:
        self._rows = np.repeat(self._action[None], count, axis=0)

    def act(self, view: View) -> Any:
        actions, rows = self._actions, self._rows[: len(view.episodes)]
        if MASK in view.observations:
            rows, legal = rows.copy(), masks.legal(actions, view.observations[MASK])
            for part, allowed in enumerate(np.split(legal, np.cumsum(actions.choices)[:-1], 1)):
                distances = np.abs(np.arange(allowed.shape[1]) - self._action.ravel()[part])
                rows.reshape(len(rows), -1)[:, part] = np.where(allowed, distances, np.inf).argmin(
                    1
                )
        return actions.to_env(rows)


class RulePlayer(Player):
    """A rule may keep state, so episodes that must run side by side get a copy of it each."""

    plays_alone = True

    def __init__(
        self, rule: Callable[..., Any], role: str = "the baseline", is_shared: bool = False
    ) -> None:
        """`is_shared` says that other players are using the rule meanwhile."""
        self._rule, self._asking = rule, functools.partial(_asking, role)
        self._first_copy = int(not is_shared)
        try:
            self._takes_mask = "mask" in inspect.signature(rule).parameters
        except ValueError:  # Some built-in functions have no signature.
            self._takes_mask = False

    def begin(self, count: int, rng: np.random.Generator) -> None:
        self._rules = [self._rule] * count
        if _reset_of(self._rule):
            for index in range(self._first_copy, count):
                self._rules[index] = self._asking(copy.deepcopy, self._rule)
            for rule in self._rules:
                self._asking(_reset_of(rule))

    def act(self, view: View) -> Any:
        allowed, chosen = view.observations.get(MASK), []
        for row, (episode, raw) in enumerate(zip(view.episodes, view.raw(), strict=True)):
            mask = {"mask": None if allowed is None else allowed[row].copy()}
            rule, keywords = self._rules[episode], mask if self._takes_mask else {}
            chosen.append(self._asking(rule, raw, **keywords))
        return chosen


class PolicyPlayer(Player):
    def __init__(
        self,
        policy: Predictor,
        epsilon: float = 0.0,
        reads_for_itself: bool = False,
        prepare: Callable[[], None] = lambda: None,
    ) -> None:
        """A policy from another run `reads_for_itself`, since it may see other parts."""
        self._interface, self._predict = policy
        self._epsilon, self._reads_for_itself, self._prepare = epsilon, reads_for_itself, prepare

    def begin(self, count: int, rng: np.random.Generator) -> None:
        self._prepare()
        self._rng, self._states = rng, np.zeros((count, self._interface.state_size), np.float32)

    def act(self, view: View) -> Any:
        interface, seen = self._interface, view.observations
        if self._reads_for_itself:
            every = np.ones((len(view.episodes), interface.actions.mask_width), bool)
            seen = interface.observations.read_rows(view.raw()) | {MASK: seen.get(MASK, every)}
        if interface.state_size:
            seen = seen | {STATE: self._states[view.episodes]}
        outputs = self._predict(interface.as_inputs(seen))
        if interface.state_size:
            self._states[view.episodes] = outputs[NEXT_STATE]
        if not outputs.keys().isdisjoint(UNCERTAINTY):
            self.chosen = of_chosen(interface.actions, outputs, ("q_values", *UNCERTAINTY))
        chosen = all_from_outputs(interface.actions, outputs)
        if self._epsilon:
            explores = (self._rng.random(len(chosen)) < self._epsilon).tolist()
            drawn = random_actions(interface.actions, self._rng, view.observations)
            chosen = [pair[x] for x, *pair in zip(explores, chosen, drawn, strict=True)]
        return chosen


class Seated(Player):
    """In a game, each seat has a memory of its own, and one that has finished is not asked."""

    def __init__(self, player: Player, actions: Actions, seats: int) -> None:
        self._player, self._seats = player, seats
        self._ignored = actions.to_env(actions.random(np.random.default_rng(0), 1))[0]

    def begin(self, count: int, rng: np.random.Generator) -> None:
        self._player.begin(count * self._seats, rng)

    def act(self, view: View) -> Any:
        turn, chosen = Turn.of(view.observations[TURN]), [self._ignored] * len(view.episodes)
        self.chosen, live = {}, np.flatnonzero(~turn.ended)
        if len(live):
            places = (view.episodes * self._seats + turn.seat)[live]
            seen, raw = arrays.rows(view.observations, live), view.raw()
            some = self._player.act(View(places, seen, lambda: [raw[row] for row in live]))
            for row, action in zip(live.tolist(), some, strict=True):
                chosen[row] = action
            blank = {name: np.zeros(len(chosen)) for name in self._player.chosen}
            self.chosen = arrays.put(blank, live, self._player.chosen)
        return chosen


def random_actions(actions: Actions, rng: np.random.Generator, observations: Arrays) -> Any:
    count = len(next(iter(observations.values())))
    if isinstance(actions, RowActions):  # The environment may have more rows than the policy had.
        scores = np.where(observations[MASK], rng.random(observations[MASK].shape), -1)
        return scores.argmax(axis=1) - actions.before
    return actions.to_env(masks.random_actions(actions, rng, count, observations.get(MASK)))


def _reset_of(rule: Any) -> Any:
    """The rule may be a method, such as `controller.act`, of the object that has `reset`."""
    return getattr(rule, "reset", None) or getattr(getattr(rule, "__self__", None), "reset", None)


def _asking(role: str, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        raise EnvFault(f"{role} raised {type(error).__name__}: {error}") from error
