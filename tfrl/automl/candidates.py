"""Who enters a race, how its time is cut into rounds, and who goes on after each."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from tfrl.envs.games import NOBODY, SELF
from tfrl.evaluation import selection
from tfrl.spaces.actions import Actions, DiscreteActions
from tfrl.training.budget import Costs
from tfrl.training.plan import Plan

SEARCH, _ON_POLICY, _ACTOR_CRITIC, _Q_AGENT = "cma_es", "ppo", "sac", "d3qn"
# What a lane must be able to play for a candidate to have a chance.
_STEPS_TO_RACE, _STEPS_FOR_PPO, _EPISODES_FOR_A_SEARCH = 50_000, 300_000, 1_500
_MOST_INPUTS_OF_A_SEARCH = 300
_FEW_COMBINATIONS = 32  # With more, a value for each is learnt too slowly to be an advantage.
_OWN_COST, _SLOW_STEP = 5e-6, 1e-3  # Seconds a step: of tfrl itself, and where workers pay.
# Seconds for each of two candidates, from which they can start, be polished, or have rivals.
_TO_START, _TO_POLISH, _FOR_A_THIRD, _FOR_MANY = 12, 75, 120, 600
_NOT_FOR_EVERY_AGENT = ("dataset", "hindsight", "num_actors")


@dataclasses.dataclass
class Candidate:
    name: str
    settings: dict[str, Any]  # Over the user's.
    steps: int = 0
    seconds: float = 0.0
    simulator_steps: int = 0  # Those that its checkpoint counts.
    other_steps: int = 0  # Before training, each time that it started.
    returns: list[float] = dataclasses.field(default_factory=list)  # On the race's episodes.
    shortfall: float = 0.0  # Under the constraints.
    error: str | None = None
    stays: bool = False  # To the last round, whatever its early scores.

    @property
    def starts_slowly(self) -> bool:
        return self.name == _ACTOR_CRITIC

    @property
    def is_search(self) -> bool:
        return bool(self.settings["agent"] == SEARCH)


@dataclasses.dataclass
class Field:
    candidates: list[Candidate]
    ends: list[float]  # Of the rounds, as shares of the budget.
    lanes: int
    polishes: bool

    @property
    def width(self) -> int:
        """Candidates in each round after the first."""
        return max(2, self.lanes)

    def first_round(self) -> list[Candidate]:
        """The first lanes are shared, so a slow starter gets the last. In half of a round it would
        only compile and warm up, and then be judged untrained."""
        entrants = [one for one in self.candidates if not one.starts_slowly]
        last_lane = self.lanes - 1
        entrants[last_lane:last_lane] = [one for one in self.candidates if one.starts_slowly]
        return entrants

    def next_round(self, latest: Sequence[Candidate], is_last: bool) -> list[Candidate]:
        """Early scores flatter quick starters, so until the last round each kind keeps a place."""
        order = sorted(ranked(latest) or ranked(self.candidates), key=lambda one: not one.stays)
        if is_last:
            return order[: self.width - len(self.to_polish(latest))]
        kinds = {one.is_search: one for one in reversed(order)}.values()
        return sorted(order, key=lambda one: one not in kinds)[: self.width]

    def to_polish(self, latest: Sequence[Candidate]) -> list[Candidate]:
        learners = [one for one in ranked(latest) if not one.is_search]
        return learners[: self.width // 2] if self.polishes else []


def field_for(
    plan: Plan, costs: Costs, given: Collection[str], seconds: float, lanes: int
) -> Field:
    """`plan` is that of plain `auto`, and `given` has the names of the user's own settings."""
    config, observations = plan.config, plan.interface.observations
    usual = Candidate(config.agent, {"agent": config.agent})
    width = max(2, lanes)
    each = seconds * lanes / width
    steps = each / (costs.step + _OWN_COST)
    if steps < _STEPS_TO_RACE and costs.step > _SLOW_STEP:  # All cores had better step for one.
        if lanes > 1 and not {"env_workers", "num_actors"} & set(given):
            usual.settings["env_workers"] = min(lanes, config.num_envs)
        return Field([usual], [1.0], 1, False)
    # Whoever best exploits a baseline need not be the strongest player.
    needs_all = observations.kind in ("image", "atari") or config.num_actors
    if each < _TO_START or needs_all or config.opponents == SELF:
        return Field([usual], [1.0], 1, False)

    is_plain = not any(getattr(config, name) for name in _NOT_FOR_EVERY_AGENT)
    calls = costs.call / 2 * (costs.at_once == 1)
    episodes = each / (costs.step + _OWN_COST + calls) / costs.episode_steps
    needs_turns = plan.lineup and config.history > 1
    can_search = (
        is_plain
        and episodes >= _EPISODES_FOR_A_SEARCH
        and sum(leaf.size for leaf in observations.leaves) <= _MOST_INPUTS_OF_A_SEARCH
        and not (needs_turns or config.recurrent != "none" or plan.own_torso)
    )
    can_roll_out = is_plain and steps >= _STEPS_FOR_PPO and config.agent != _ON_POLICY
    # In a team it trails PPO at first, but can get further in the steps that a budget holds.
    has_a_late_rival = config.opponents == NOBODY and _has_few_options(plan.interface.actions)
    # A short horizon has less noise, and a long one sees further.
    gammas = [round(max(0.5, 1 - (1 - config.gamma) * factor), 4) for factor in (4, 0.25)]
    gammas = [] if "gamma" in given else gammas[:: 1 if costs.episode_steps < 500 else -1]
    kinds: list[dict[str, Any]] = [
        usual.settings,
        *[{"agent": _Q_AGENT}] * has_a_late_rival,
        *[{"agent": SEARCH}] * can_search,
        *[{"agent": _ON_POLICY}] * can_roll_out,
        *({"agent": config.agent, "gamma": gamma} for gamma in gammas),
        *[{"agent": SEARCH, "hidden_sizes": [24], "activation": "relu"}] * can_search,
        *({"agent": _ON_POLICY, "gamma": gamma} for gamma in gammas if can_roll_out),
    ]
    count = 3 * width if each >= _FOR_MANY else width
    if can_search and _FOR_A_THIRD <= each < _FOR_MANY:
        count = math.ceil(1.5 * width)
    again = ({**kind, "seed": config.seed + 1_000 * n} for n in range(1, lanes) for kind in kinds)
    chosen = [*kinds, *itertools.islice(again, max(0, lanes - len(kinds)))][:count]
    others = [Candidate(_name(kind), kind) for kind in chosen[1:]]
    late = others[0] if has_a_late_rival else usual
    late.stays = has_a_late_rival or _weighs_combinations(plan.interface.actions)
    polishes = can_search and each >= _TO_POLISH and width > 1 + late.stays
    ends = [0.28] * (len(chosen) > width) + [0.6] * polishes + [1.0]
    return Field([usual, *others], ends, lanes, polishes)


def _has_few_options(actions: Actions) -> bool:
    return isinstance(actions, DiscreteActions) and actions.size <= _FEW_COMBINATIONS


def _weighs_combinations(actions: Actions) -> bool:
    """PPO and a search choose each part of an action alone. Where parts share a cost, they start
    faster than an agent with a value for each combination, and then settle below it."""
    has_parts = isinstance(actions, DiscreteActions) and actions.table[0].size > 1
    return has_parts and _has_few_options(actions)


def polishing(teacher: Candidate, weights: str) -> Candidate:
    settings = {"agent": SEARCH, "init_from": weights, "imitate": True}
    return Candidate(f"{teacher.name} + {SEARCH}", settings)


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Those that have a score, best first. The earlier wins a tie."""
    scored = [one for one in reversed(candidates) if one.returns and not one.error]
    if not scored:
        return []
    order = selection.ranked([one.returns for one in scored], [one.shortfall for one in scored])
    return [scored[index] for index in order]


def leaderboard(winner: Candidate, candidates: Sequence[Candidate]) -> list[dict[str, Any]]:
    """A score is the winner's, less the gap to it in the episodes that both have played."""

    def entry(one: Candidate) -> dict[str, Any]:
        gaps = [ours - theirs for ours, theirs in zip(one.returns, winner.returns, strict=False)]
        score = float(np.mean(winner.returns) + np.mean(gaps)) if gaps and not one.error else None
        facts = {"name": one.name, "steps": one.steps, "seconds": round(one.seconds, 1)}
        return facts | {"mean_return": score} | ({"error": one.error} if one.error else {})

    def place(row: dict[str, Any]) -> float:
        return math.inf if row["mean_return"] is None else -row["mean_return"]

    return [entry(winner), *sorted((entry(x) for x in candidates if x is not winner), key=place)]


def _name(settings: dict[str, Any]) -> str:
    shown = {name: settings[name] for name in ("gamma", "hidden_sizes", "seed") if name in settings}
    return " ".join([settings["agent"], *(f"{name}={np.ravel(x)[0]}" for name, x in shown.items())])
