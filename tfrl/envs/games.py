"""A PettingZoo environment as a Gymnasium one, in which each step is one player's turn.

So copies, workers, resumes and evaluation treat it as they do any other. Fixed opponents move
inside a step. `training/turns.py` sorts the turns that are shown into each player's own steps.
"""

import collections
import copy
import dataclasses
import sys
from collections.abc import Callable, Generator, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tfrl.common.errors import UsageError, suggestion
from tfrl.common.importing import UNIMPORTABLE
from tfrl.common.seeding import generator
from tfrl.envs.validation import checked_reward
from tfrl.spaces import masks
from tfrl.spaces.interface import Spaces
from tfrl.spaces.leaves import BadValue
from tfrl.spaces.masks import MASK

SELF, NOBODY = "self", "nobody"
TURN = "turn"  # The name under which a `Turn` travels beside an observation's leaves.

# Takes a seat for one game, and gives a function from an observation and a mask to an action.
Opponent = Callable[[Spaces, np.random.Generator], Callable[[Any, Any], Any]]


class Turn(NamedTuple):
    """Whose observation is shown. Each field is a number, or an array for many games."""

    seat: Any
    is_ours: Any
    moves: Any  # That this player has made.
    reward: Any  # This player's, since its last move.
    total: Any  # Its rewards in this game.
    terminated: Any
    ended: Any  # This is the player's last look at the game, and its action is ignored.
    lacks_mask: Any

    @classmethod
    def of(cls, rows: np.ndarray) -> "Turn":
        seat, is_ours, moves, reward, total, *flags = rows.T
        seat = seat.astype(np.int64)
        return cls(seat, is_ours > 0, moves, reward, total, *(x > 0 for x in flags))


@dataclasses.dataclass(frozen=True)
class Lineup:
    """Who plays which seats. In each game one of the `sides` is ours."""

    players: tuple[str, ...] = ()  # As the user gave them.
    opponents: str = NOBODY
    # These are found from the game.
    seats: tuple[str, ...] = ()
    sides: tuple[tuple[int, ...], ...] = ()
    # One of these plays the other seats of each game. With none, those are shown too.
    rivals: tuple[Opponent, ...] = ()

    @property
    def pairings(self) -> int:
        """A game's seed, modulo this, gives its side and then its rival."""
        return max(1, len(self.sides)) * max(1, len(self.rivals))

    def side_name(self, side: tuple[int, ...]) -> str:
        return ", ".join(self.seats[seat] for seat in side)

    def describe(self) -> str:
        sides = " or ".join(map(self.side_name, self.sides[:4])) + " ..." * (len(self.sides) > 4)
        if self.opponents == NOBODY:
            return f"players: {sides}, as one team"
        opponent = "itself and its past selves" if self.opponents == SELF else self.opponents
        return f"players: {sides}, against {opponent.removeprefix(UNIMPORTABLE)}"


class Sight(NamedTuple):
    """What PettingZoo's `last()` gives, and for whom."""

    agent: Any
    observation: Any
    reward: Any
    terminated: bool
    truncated: bool
    info: Any

    @property
    def ended(self) -> bool:
        return bool(self.terminated or self.truncated)

    @property
    def mask(self) -> Any:
        told = self.info.get(MASK) if isinstance(self.info, Mapping) else None
        return masks.in_observation(self.observation) if told is None else told


Sights = Generator[Sight, Any, None]  # Each is answered with that player's action.


def is_a_game(env: object) -> bool:
    """Whoever has made one has imported PettingZoo."""
    module = sys.modules.get("pettingzoo")
    return module is not None and isinstance(env, module.AECEnv | module.ParallelEnv)


def is_turn_based(env: Any) -> bool:
    is_parallelizable = getattr(env, "metadata", {}).get("is_parallelizable")
    return hasattr(type(env), "last") and not is_parallelizable


def sights(env: Any, seed: int) -> Sights:
    """One episode of either kind of environment."""
    return (_in_turn if hasattr(type(env), "last") else _at_once)(env, seed)


def _in_turn(env: Any, seed: int) -> Sights:
    env.reset(seed=seed)
    while env.agents:
        sight = Sight(env.agent_selection, *env.last())
        action = yield sight
        env.step(None if sight.ended else action)
        agent, is_left_in = sight.agent, sight.ended and sight.agent in env.agents
        if is_left_in and (env.terminations[agent] or env.truncations[agent]):
            raise BadValue(
                f"{agent} has finished, but step(None) did not remove it from agents. Call "
                "self._was_dead_step(action) for a player that has finished"
            )


def _at_once(env: Any, seed: int) -> Sights:
    if not isinstance(answer := env.reset(seed=seed), tuple):
        raise BadValue("reset() must return (observations, infos), as in PettingZoo")
    (seen, infos), rewards, live = answer, dict[Any, Any](), list(env.agents)
    while live:
        actions = {}
        for agent in live:
            sight = Sight(agent, seen[agent], rewards.get(agent, 0), False, False, infos.get(agent))
            actions[agent] = yield sight
        seen, rewards, terminated, truncated, infos = env.step(actions)
        live = [x for x in env.agents if not (terminated.get(x) or truncated.get(x))]
        going_on = set(live)
        for agent in {**actions, **rewards}:
            if agent not in going_on and (agent in actions or rewards[agent]):
                is_cut = bool(truncated.get(agent)) and not terminated.get(agent)
                outcome = rewards.get(agent, 0), not is_cut, is_cut, infos.get(agent)
                yield Sight(agent, seen.get(agent), *outcome)


class Game(gym.Env):
    """Its reward is the mean over our side. It terminates when the last player has left."""

    def __init__(self, game: Any, lineup: Lineup, is_borrowed: bool = False) -> None:
        self.game, self._is_borrowed = game, is_borrowed
        self.agents = list(getattr(game, "possible_agents", ()))
        if not self.agents:
            raise UsageError(
                "The environment has no possible_agents. Set it to a list of all that may join."
            )
        self._seat_of = {agent: seat for seat, agent in enumerate(self.agents)}
        self.spaces = [_spaces_of(game, agent) for agent in self.agents]
        seats = tuple(map(str, self.agents))
        sides = lineup.sides or (_chosen(seats, lineup.players),)
        self.lineup = dataclasses.replace(lineup, seats=seats, sides=sides)
        self._refuse_unlike_spaces()
        self.observation_space, self.action_space = self.spaces[sides[0][0]]
        self.metadata = getattr(game, "metadata", {})
        self.render_mode = getattr(game, "render_mode", None)
        self._blank: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**31)) if seed is None else seed
        lineup, self._sights = self.lineup, sights(self.game, seed)
        rival, side = divmod(seed % lineup.pairings, len(lineup.sides))
        self._side, self._opponents = lineup.sides[side], {}
        if lineup.rivals:
            rng, others = generator(seed, "opponents"), self._seat_of.values()
            self._opponents = {
                seat: lineup.rivals[rival](self.spaces[seat], rng)
                for seat in others
                if seat not in self._side
            }
        self._moves = collections.Counter[int]()
        self._returns, self._paid = np.zeros(len(self.agents)), 0.0
        self._ahead: Sight | None = None
        self._shown = self._next_shown(None) or self._leaving(self.agents[self._side[0]])
        return self._show()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        before = self._shown
        if before.ended:
            # Only in a game that was over before its first turn is there none ahead.
            self._shown = self._ahead or before._replace(reward=0)
        else:
            self._moves[self._seat_of[before.agent]] += 1
            self._shown = self._next_shown(action) or self._leaving(before.agent)
        observation, info = self._show()
        earned = self._returns[list(self._side)].sum() / len(self._side)
        reward, self._paid = float(earned - self._paid), earned
        return observation, reward, self._shown.ended and self._ahead is None, False, info

    def result(self) -> dict[str, Any]:
        """Of the game so far: our side, and the mean return of the others who took part."""
        others = [x for x in self._moves if x not in self._side]
        theirs = float(self._returns[others].mean()) if others else 0.0
        return {"seat": self.lineup.side_name(self._side), "opponent_return": theirs}

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        if not self._is_borrowed:
            self.game.close()

    def _next_shown(self, action: Any) -> Sight | None:
        """Plays on until it is not an opponent's turn."""
        while True:
            try:
                sight = self._sights.send(action)
            except StopIteration:
                return None
            if (seat := self._seat_of.get(sight.agent)) is None:
                raise BadValue(f"{sight.agent!r} is playing, but is not among possible_agents")
            sight = sight._replace(reward=checked_reward(sight.reward))
            if seat not in self._opponents:
                return sight
            self._returns[seat] += sight.reward
            self._moves[seat] += 1
            action = None if sight.ended else self._opponents[seat](sight.observation, sight.mask)

    def _show(self) -> tuple[Any, dict[str, Any]]:
        sight = self._shown
        seat, observation, mask = self._seat_of[sight.agent], sight.observation, sight.mask
        is_ours, moves = seat in self._side, self._moves[seat]
        self._returns[seat] += sight.reward
        # A player's first info comes from no move of its own.
        info = dict(sight.info or {}) if is_ours and moves else {}
        lacks_mask = sight.ended and (sight.terminated or not _allows_any(mask))
        if sight.ended:
            observation = self._stand_in() if observation is None else copy.deepcopy(observation)
            mask, self._moves[seat] = copy.deepcopy(mask), 0
            self._ahead = self._next_shown(None)
        paid = sight.reward, self._returns[seat]
        turn = Turn(seat, is_ours, moves, *paid, sight.terminated, sight.ended, lacks_mask)
        return observation, info | {TURN: turn} | ({} if mask is None else {MASK: mask})

    def _leaving(self, agent: Any) -> Sight:
        """For a game that has ended without a word to this player."""
        return Sight(agent, None, 0, True, False, None)

    def _stand_in(self) -> Any:
        """For an observation that no loss reads."""
        if self._blank is None:
            (space := copy.deepcopy(self.observation_space)).seed(0)
            self._blank = space.sample()
        return self._blank

    def _refuse_unlike_spaces(self) -> None:
        lineup, kinds = self.lineup, list[list[int]]()
        is_selves = lineup.opponents == SELF
        for seat in range(len(self.agents)) if is_selves else sum(lineup.sides, ()):
            if not (alike := [x for x in kinds if self.spaces[x[0]] == self.spaces[seat]]):
                kinds += (alike := [[]])
            alike[0].append(seat)
        if len(kinds) > 1:
            lines = (
                f"  --players={lineup.side_name(tuple(kind)).replace(' ', '')} observe "
                f"{self.spaces[kind[0]].observation_space} and take "
                f"{self.spaces[kind[0]].action_space}"
                for kind in kinds
            )
            raise UsageError(
                "The players have different spaces, so they cannot share one policy. Choose "
                "players of one kind. opponents plays the rest: random, a rule or a policy"
                f"{', but not self' * is_selves}.\n" + "\n".join(lines)
            )


def lineup_of(env: Any) -> Lineup | None:
    inner = getattr(env, "unwrapped", None)
    return inner.lineup if isinstance(inner, Game) else None


def _spaces_of(game: Any, agent: Any) -> Spaces:
    try:
        return Spaces(game.observation_space(agent), game.action_space(agent))
    except (AttributeError, KeyError, TypeError) as error:
        raise UsageError(
            f"The environment gives no spaces for {agent!r} ({error!r}). It needs the methods "
            "observation_space(agent) and action_space(agent)."
        ) from error


def _allows_any(mask: Any) -> bool:
    return mask is not None and any(map(np.any, mask))


def _chosen(seats: tuple[str, ...], players: tuple[str, ...]) -> tuple[int, ...]:
    """`agent` stands for `agent_0`, `agent_1` and so on, unless it is a name itself."""
    found: set[int] = set()
    for name in players:
        named = [seat for seat, x in enumerate(seats) if x == name]
        named = named or [seat for seat, x in enumerate(seats) if x.rpartition("_")[0] == name]
        if not named:
            raise UsageError(
                f"players: the environment has no '{name}'.{suggestion(name, seats)} Its players "
                f"are: {', '.join(seats[:20])}."
            )
        found.update(named)
    return tuple(sorted(found) or range(len(seats)))
