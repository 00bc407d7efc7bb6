"""What a policy does: which inputs it needs, how it acts on them, and a tree that acts alike."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError
from tfrl.common.seeding import derive_seed, generator
from tfrl.datasets.dataset import action_columns
from tfrl.envs.validation import EnvFault
from tfrl.evaluation.environments import Stream
from tfrl.evaluation.episodes import Evaluator, Scorecard
from tfrl.evaluation.players import Player, PolicyPlayer, Predictor, RulePlayer, View
from tfrl.evaluation.selection import ranked
from tfrl.evaluation.statistics import interval
from tfrl.evaluation.trees import Input, Trees, as_table, outputs_of
from tfrl.spaces.interface import Interface
from tfrl.spaces.masks import MASK

_STEPS_TO_SCORE, _FEWEST_EPISODES, _MOST_EPISODES = 15_000, 10, 1_000
_ROUNDS, _MOST_ROWS, _FULLY_TRIED_INPUTS = 8, 20_000, 8
_GRID, _PANELS, _DOTS = 40, 4, 200


def refuse_the_unexplainable(interface: Interface) -> None:
    if any(leaf.picture for leaf in interface.observations.leaves):
        raise UsageError(
            "explain needs inputs that are plain numbers or categories, and this policy looks at a "
            "picture or a board. To see what it does, use evaluate with --video."
        )
    if sets := interface.observations.sets:
        raise UsageError(f"explain needs a fixed number of inputs, and {sets[0].name} is a set.")
    if interface.state_size:
        raise UsageError(
            "explain needs a policy that acts on the present observation alone, and this one has a "
            "memory. Put what it must remember into the observation, and train without history "
            "and recurrent."
        )


def explain(
    evaluator: Evaluator,
    policy: Predictor,
    inputs: Sequence[Input],
    leaves: int,
    episodes: int | None,
    seed: int,
) -> dict[str, Any]:
    """The fields of an `Explanation`. Its scores are from episodes that chose nothing."""
    visits = _Visits(PolicyPlayer(policy))
    first = Scorecard(evaluator, visits, Stream(derive_seed(seed, "visits"))).play(2)
    usual = int(
        np.clip(_STEPS_TO_SCORE * len(first) / first.steps, _FEWEST_EPISODES, _MOST_EPISODES)
    )
    count, test = episodes or usual, Stream(seed)
    first.play(count // 2)
    visited = visits.some(_MOST_ROWS // 2)
    ours = Scorecard(evaluator, PolicyPlayer(policy), test).play(count)
    ours.warn_if_cut_short()
    source = _best_tree(evaluator, policy, inputs, leaves, visited, count, seed)
    tree = Scorecard(evaluator, _player_of(source), test).play(count)

    importance, each = {}, max(2, count * min(len(inputs), _FULLY_TRIED_INPUTS) // len(inputs))
    for one in inputs:
        blind = _Blind(policy, one, as_table([one], visited)[:, 0])
        returns = Scorecard(evaluator, blind, test).play(each).returns[:each]
        importance[one.name] = float(np.mean(ours.returns[:each]) - np.mean(returns))
    order = sorted(inputs, key=lambda one: -importance[one.name])
    losses = np.subtract(ours.returns[:count], tree.returns[:count]).tolist()
    return {
        "importance": {one.name: importance[one.name] for one in order},
        "mean_return": ours.evaluation(count).mean_return,
        "tree_mean_return": tree.evaluation(count).mean_return,
        "tree_loss_interval": None if ours.is_one_episode else interval(losses),
        "tree_constraints": tree.evaluation(count).constraints,
        "episodes": count,
        "source": source,
        "action_map": _action_map(policy, order[:2], visited),
    }


class _Visits(Player):
    """Notes what another player sees."""

    def __init__(self, player: Player) -> None:
        self._player, self.seen = player, list[Arrays]()

    def begin(self, count: int, rng: np.random.Generator) -> None:
        self._player.begin(count, rng)

    def act(self, view: View) -> Any:
        self.seen.append(view.observations)
        return self._player.act(view)

    def some(self, most: int) -> Arrays:
        every = arrays.concatenate(self.seen)
        return arrays.rows(every, generator(0).permutation(sum(map(_rows, self.seen)))[:most])


class _Blind(PolicyPlayer):
    """In place of one input, it gets a value that the input had at some other time."""

    def __init__(self, policy: Predictor, hidden: Input, values: np.ndarray) -> None:
        super().__init__(policy)
        self._hidden, self._values = hidden, values

    def act(self, view: View) -> Any:
        drawn = self._rng.choice(self._values, len(view.episodes))
        return super().act(
            view._replace(observations=_with(view.observations, self._hidden, drawn))
        )


def _best_tree(
    evaluator: Evaluator,
    policy: Predictor,
    inputs: Sequence[Input],
    leaves: int,
    visited: Arrays,
    episodes: int,
    seed: int,
) -> str:
    """Each tree learns the policy's actions where earlier trees went (Bastani et al. 2018).

    All then play the same episodes, and the worse half drops out until one is left.
    """
    trees, validation = Trees(policy.interface, inputs, leaves), Stream(derive_seed(seed, "trees"))
    cards: dict[str, Scorecard] = {}
    few, rng = max(1, episodes // 16), generator(seed, "trees")
    for style in trees.styles:
        rows = [_labelled(policy, inputs, visited)]
        for turn in range(_ROUNDS):
            seen, actions, stakes = map(np.concatenate, zip(*rows, strict=True))
            weights = rng.exponential(size=len(seen)) * (stakes if turn % 2 else 1)
            source = trees.source(seen, actions, weights, style)
            visits, stream = _Visits(_player_of(source)), Stream(derive_seed(seed, "visits", turn))
            if _plays(Scorecard(evaluator, visits, stream), few):
                cards.setdefault(source, Scorecard(evaluator, _player_of(source), validation))
            rows.append(_labelled(policy, inputs, visits.some(_MOST_ROWS // 2 // _ROUNDS)))
    left = list(reversed(cards))  # The plainer wins a tie.
    while len(left) > 1:
        left = [one for one in left if _plays(cards[one], few)] or left[-1:]
        if len(left) > 1:
            order = ranked([cards[x].returns for x in left], [cards[x].shortfall for x in left])
            left, few = [left[i] for i in sorted(order[: len(left) // 2])], 2 * few
    return left[0] if left else source


def _plays(card: Scorecard, episodes: int) -> bool:
    """A poor tree may well drive a simulator beyond its limits."""
    try:
        card.play(episodes)
    except EnvFault:
        return False
    return True


def _labelled(
    policy: Predictor, inputs: Sequence[Input], observations: Arrays
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inputs, the policy's actions, and how much is at stake in each, if its values tell."""
    outputs = policy.predict(policy.interface.as_inputs(observations))
    actions, stakes = (
        action_columns(outputs, policy.interface.actions),
        np.ones(_rows(observations)),
    )
    if (values := outputs.get("q_values")) is not None and values.shape[1:] > (1,):
        gaps = np.diff(np.sort(np.float64(values))[:, -2:])[:, 0]
        gaps = np.minimum(gaps, np.quantile(gaps, 0.9))
        stakes = gaps / (gaps.mean() or 1) + 0.05
    return as_table(inputs, observations), actions, stakes


def _player_of(source: str) -> Player:
    """It runs the very code that the user gets."""
    defined: dict[str, Callable[..., Any]] = {}
    exec(compile(source, "<rule>", "exec"), defined)
    player = RulePlayer(defined["rule"])
    player.plays_alone = False
    return player


def _action_map(policy: Predictor, axes: Sequence[Input], visited: Arrays) -> dict[str, Any]:
    """The action over a grid of one or two inputs, with the others at their medians."""
    table, ticks = as_table(axes, visited), []
    for one, column in zip(axes, table.T, strict=True):
        values = np.unique(column)
        if len(values) > _GRID and one.is_category:
            values = values[np.linspace(0, len(values) - 1, _GRID).astype(int)]
        elif len(values) > _GRID:
            values = np.linspace(np.quantile(column, 0.005), np.quantile(column, 0.995), _GRID)
        ticks.append(values)
    grid = [x.ravel() for x in np.meshgrid(*ticks)]
    middle = {name: np.sort(x, axis=0)[[len(x) // 2] * len(grid[0])] for name, x in visited.items()}
    middle |= {MASK: np.ones_like(middle[MASK])} if MASK in middle else {}
    for one, values in zip(axes, grid, strict=True):
        middle = _with(middle, one, values)
    actions = _labelled(policy, axes, middle)[1].T.reshape(
        -1, len(grid[0]) // len(ticks[0]), len(ticks[0])
    )
    return {
        "inputs": [[one.name, x.tolist()] for one, x in zip(axes, ticks, strict=True)],
        "actions": [
            [one.name, x.tolist()]
            for one, x in zip(outputs_of(policy.interface)[:_PANELS], actions, strict=False)
        ],
        "visited": table[:_DOTS].T.tolist(),
    }


def _with(observations: Arrays, changed: Input, values: np.ndarray) -> Arrays:
    leaf = observations[changed.leaf].copy()
    leaf.reshape(len(leaf), -1)[:, changed.entry] = values
    return observations | {changed.leaf: leaf}


def _rows(observations: Arrays) -> int:
    return len(next(iter(observations.values())))
