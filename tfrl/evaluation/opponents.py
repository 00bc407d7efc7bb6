"""Settles a game's lineup: which players are on one side, and who plays against them."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfrl.common.errors import UsageError
from tfrl.common.seeding import generator
from tfrl.envs import games, random_play
from tfrl.envs.factory import EnvFactory
from tfrl.envs.games import NOBODY, SELF, Game, Lineup, Sight
from tfrl.envs.validation import checked_reward
from tfrl.evaluation.baselines import (
    CONSTANT,
    RANDOM,
    Baseline,
    baseline_names,
    check_spaces,
    find_baselines,
    loaded,
)
from tfrl.evaluation.players import Player, PolicyPlayer, Predictor, RulePlayer, View
from tfrl.spaces import masks
from tfrl.spaces.action_spaces import actions_for
from tfrl.spaces.actions import Actions
from tfrl.spaces.interface import Spaces
from tfrl.spaces.masks import MASK

_MOST_TURNS, _MOST_GAMES, _ROUNDS_IN_A_STRETCH = 1_500, 60, 25
_ALIKE = 0.95  # The rewards of teammates are correlated at least so much.
# Where players compete, their total varies less than so much of what independent rewards would.
_CANCELLING = 0.5


def opponents_name(given: Any) -> str:
    """As `config.yaml` records it."""
    if isinstance(given, str) and given.strip().lower() in (SELF, NOBODY):
        return given.strip().lower()
    with contextlib.suppress(UsageError, ValueError):
        (name,) = baseline_names(given)
        if name != CONSTANT:
            return name
    raise UsageError(
        f"opponents must be {SELF}, {NOBODY}, {RANDOM}, one rule or one policy, not {given!r:.60}."
    )


def seated(factory: EnvFactory, opponents: Any, must_be_a_game: bool = True) -> EnvFactory:
    """With its whole lineup. If `opponents` is None, the rewards of random play decide."""
    name = opponents_name(opponents) if opponents is not None else None
    unsettled = Lineup(factory.lineup.players, SELF if name == SELF else NOBODY)
    with contextlib.closing(dataclasses.replace(factory, lineup=unsettled).make()) as game:
        if not isinstance(game, Game):
            if not must_be_a_game:
                return dataclasses.replace(factory, lineup=Lineup())
            raise UsageError(
                f"players and opponents need a PettingZoo environment, which {factory.name} is "
                "not. Remove them."
            )
        (trained,), seats = game.lineup.sides, game.lineup.seats
        rest = [seat for seat in range(len(seats)) if seat not in trained]
        if rest and name == NOBODY:
            raise UsageError(f"opponents={NOBODY} leaves no one to play {seats[rest[0]]}.")
        sides = [trained] if name == NOBODY or len(trained) == 1 else _sides(game, trained)
    name = name or (RANDOM if rest else SELF if len(sides) > 1 else NOBODY)
    if name != NOBODY and len(sides) == 1 and not rest:
        sides = [(seat,) for seat in trained]
    lineup = dataclasses.replace(game.lineup, opponents=name, sides=tuple(sides))
    if name not in (SELF, NOBODY):
        rivals = find_baselines(opponents or RANDOM, "opponent")
        for seat in (*rest, *(trained if len(sides) > 1 else ())):
            check_spaces(rivals, game.spaces[seat], "opponent", seats[seat])
        lineup = dataclasses.replace(lineup, rivals=(Rival(rivals[0]),))
    return dataclasses.replace(factory, lineup=lineup)


def for_scoring(
    factory: EnvFactory, baselines: list[Baseline]
) -> tuple[EnvFactory, list[Baseline]]:
    """A score against itself means nothing, so such a policy meets the baselines that can play."""
    if factory.lineup.opponents != SELF:
        return factory, baselines
    baselines = [one for one in baselines if one.name != CONSTANT]
    rivals = tuple(map(Rival, baselines or [Baseline(RANDOM)]))
    lineup = dataclasses.replace(factory.lineup, rivals=rivals)
    return dataclasses.replace(factory, lineup=lineup), baselines


class Rival:
    """A baseline in a game's other seats."""

    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._actions: dict[str, Actions] = {}  # By the space, as text.

    def __call__(self, spaces: Spaces, rng: np.random.Generator) -> Callable[[Any, Any], Any]:
        if (key := repr(spaces.action_space)) not in self._actions:
            self._actions[key] = actions_for(spaces.action_space)
        actions, self._baseline = self._actions[key], loaded(self._baseline)
        source = self._baseline.source
        player: Player | None = None
        if isinstance(source, Predictor):
            player = PolicyPlayer(source, reads_for_itself=True)
        elif callable(source):
            player = RulePlayer(source, "the opponent", is_shared=True)
        if player:
            player.begin(1, rng)

        def move(observation: Any, mask: Any) -> Any:
            has_mask = mask is not None and actions.choices
            seen = {MASK: masks.as_bools(actions, mask)[None]} if has_mask else {}
            if player:
                return player.act(View(np.zeros(1, np.int64), seen, lambda: [observation]))[0]
            return actions.to_env(masks.random_actions(actions, rng, 1, seen.get(MASK)))[0]

        return move

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker loads a policy for itself."""
        name, source = self._baseline
        return Rival, (
            find_baselines(name)[0] if isinstance(source, Predictor) else self._baseline,
        )


def _sides(game: Game, trained: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The teams among these players if they compete, or else all as one."""
    rewards = _random_rewards(game)
    if not rewards[:, trained].var(axis=0).any():  # As in chess, where chance rarely wins.
        return [(seat,) for seat in trained] if games.is_turn_based(game.game) else [trained]
    with np.errstate(invalid="ignore", divide="ignore"):
        are_alike = np.corrcoef(rewards.T) > _ALIKE
    teams: dict[int, list[int]] = {}
    for seat in trained:
        teams.setdefault(next((x for x in teams if are_alike[x, seat]), seat), []).append(seat)
    shares = np.array([rewards[:, team].mean(axis=1) for team in teams.values()])
    compete = shares.sum(axis=0).var() < _CANCELLING * shares.var(axis=1).sum()
    return list(map(tuple, teams.values())) if compete else [trained]


def _random_rewards(game: Game) -> np.ndarray:
    """`[stretches, seats]`, where a stretch is an episode or a part of a long one."""
    seats, stretches, began = len(game.agents), list[np.ndarray](), 0
    for turn, sight in random_turns(game):
        if not turn or (turn - began >= _ROUNDS_IN_A_STRETCH * seats and not sight.ended):
            stretches.append(np.zeros(seats))
            began = turn
        stretches[-1][game.agents.index(sight.agent)] += sight.reward
    return np.array(stretches).reshape(-1, seats)


def random_turns(game: Game) -> Iterator[tuple[int, Sight]]:
    """Numbered within each game. The last game may be cut short."""
    rng, chance, turns = generator(0, "sides"), Rival(Baseline(RANDOM)), 0
    moves = {agent: chance(x, rng) for agent, x in zip(game.agents, game.spaces, strict=True)}
    with random_play.global_generators_kept(), contextlib.suppress(Exception):  # A run names it.
        for seed in range(_MOST_GAMES):
            if turns >= _MOST_TURNS:
                return
            episode, action = games.sights(game.game, seed), None
            with contextlib.suppress(StopIteration):
                for turn in range(2 * _MOST_TURNS - turns):
                    sight, turns = episode.send(action), turns + 1
                    move = moves[sight.agent]
                    yield turn, sight._replace(reward=checked_reward(sight.reward))
                    action = None if sight.ended else move(sight.observation, sight.mask)
