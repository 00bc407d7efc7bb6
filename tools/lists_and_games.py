"""Reproduces the tables in docs/sets.md and docs/several-agents.md.

    python tools/lists_and_games.py                  # every row, on three seeds: about 2 hours
    python tools/lists_and_games.py backlog sizes    # some rows
    python tools/lists_and_games.py noughts --settings='{steps: 100000}'   # in place of its budget

Each run is `tfrl.fit("auto", ...)` with its row's budget, and a score is that of the delivered
policy on new episodes. `spread` needs the package mpe2. Finished runs are reused, so the tool can
be restarted; after a change to the code, give it a new --folder.
"""

import argparse
import functools
import json
import statistics
import time
import timeit
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from common import joined, print_header, print_row
from gymnasium import spaces

import tfrl
from tfrl.config.values import parse_mapping

Scores = dict[str, float]
_TIES = np.random.default_rng(0)


class Queue(gym.Env):
    """Jobs of (minutes, cost for each minute until it is done) are served one at a time."""

    observation_space = spaces.Sequence(spaces.Box(0, 10, (2,)), stack=True)

    def __init__(self, fewest: int = 5, most: int = 12) -> None:
        self._counts, self.action_space = (fewest, most + 1), spaces.Discrete(max(20, most))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        shape = self.np_random.integers(*self._counts), 2
        self._jobs = self.np_random.uniform(1, 10, shape).astype(np.float32)
        return self._jobs, {}

    def step(self, action: Any) -> Any:
        minutes, rate = self._jobs[action, 0], self._jobs[:, 1].sum()
        self._jobs = self._jobs[np.arange(len(self._jobs)) != action]
        return self._jobs, -float(minutes * rate), len(self._jobs) == 0, False, {}


def highest_cost_per_minute(jobs: np.ndarray) -> int:
    """Smith's rule, which is the best policy for a `Queue`."""
    return int(np.argmax(jobs[:, 1] / jobs[:, 0]))


class Workshop(gym.Env):
    """A free machine takes a waiting job. Each minute that a job is late costs its weight.

    A job is (minutes, slack, weight), where slack is the time until it has to start. For each
    machine, 8 jobs wait at first and 22 arrive, as fast as it can do them.
    """

    observation_space = spaces.Sequence(spaces.Box(-np.inf, np.inf, (3,)), stack=True)

    def __init__(self, machines: int = 1) -> None:
        self._machines, self.action_space = machines, spaces.Discrete(30 * machines)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        draw, count = self.np_random, 30 * self._machines
        gaps = draw.exponential(5.5 / self._machines, count)
        self._arrivals = np.cumsum(gaps * (np.arange(count) >= 8 * self._machines))
        self._minutes, self._weights = draw.uniform(1, 10, count), draw.uniform(1, 5, count)
        self._latest_starts = self._arrivals + draw.uniform(0, 50, count)
        self._is_left, self._free_at = np.ones(count, bool), np.zeros(self._machines)
        self._now = 0.0
        return self._waiting(), {}

    def step(self, action: Any) -> Any:
        job, before = self._shown[action], self._now
        self._is_left[job] = False
        self._free_at[self._free_at.argmin()] = before + self._minutes[job]
        if self._is_left.any():
            self._now = max(before, self._free_at.min(), self._arrivals[self._is_left].min())
        late = np.maximum(self._now - np.maximum(self._latest_starts, before), 0)
        cost = float((late * self._weights)[self._is_left].sum())
        return self._waiting(), -cost, not self._is_left.any(), False, {}

    def _waiting(self) -> np.ndarray:
        self._shown = np.flatnonzero(self._is_left & (self._arrivals <= self._now))
        jobs = self._minutes, self._latest_starts - self._now, self._weights
        return np.stack(jobs, axis=1)[self._shown].astype(np.float32)


def earliest_deadline(jobs: np.ndarray) -> int:
    return int(np.argmin(jobs[:, 0] + jobs[:, 1]))


def least_slack(jobs: np.ndarray) -> int:
    return int(np.argmin(jobs[:, 1]))


def most_weight_per_minute(jobs: np.ndarray) -> int:
    return int(np.argmax(jobs[:, 2] / jobs[:, 0]))


def _has_a_line(marks: int, length: int, height: int) -> bool:
    """`marks` has a bit for each cell, column by column, with an empty one between columns."""
    for stride in (1, height, height + 1, height + 2):
        run = marks
        for _ in range(length - 1):
            run &= run >> stride
        if run:
            return True
    return False


def _bits(plane: np.ndarray) -> int:
    """Of `[columns, height]`."""
    return sum(1 << int(x * (plane.shape[1] + 1) + y) for x, y in np.argwhere(plane))


_SQUARES = [1 << (square // 3 * 4 + square % 3) for square in range(9)]


@functools.cache
def _worth(ours: int, theirs: int) -> dict[int, int]:
    """Of each free square at tic-tac-toe, if both play perfectly from there."""
    return {
        square: 1
        if _has_a_line(ours | bit, 3, 3)
        else -max(_worth(theirs, ours | bit).values(), default=0)
        for square, bit in enumerate(_SQUARES)
        if not bit & (ours | theirs)
    }


def _any_best(worth: dict[int, int]) -> int:
    best = max(worth.values())
    return int(_TIES.choice([move for move, value in worth.items() if value == best]))


def perfect_noughts(observation: dict[str, np.ndarray]) -> int:
    return _any_best(_worth(*(_bits(observation["observation"][:, :, x]) for x in (0, 1))))


def two_moves_ahead(observation: dict[str, np.ndarray]) -> int:
    """At Connect Four: it wins if it can, and else leaves the other no winning move if it can."""
    ours, theirs = (_bits(observation["observation"][::-1, :, x].T) for x in (0, 1))

    def drops(taken: int) -> dict[int, int]:
        heights = {x: (taken >> 7 * x & 63).bit_length() for x in range(7)}
        return {x: 1 << (7 * x + y) for x, y in heights.items() if y < 6}

    def worth(bit: int) -> int:
        answers = drops(ours | theirs | bit).values()
        return _has_a_line(ours | bit, 4, 6) or -any(_has_a_line(theirs | x, 4, 6) for x in answers)

    return _any_best({column: worth(bit) for column, bit in drops(ours | theirs).items()})


def _backlog(policy: tfrl.Policy, seed: int) -> Scores:
    def gap(**size: int) -> float:
        rule = highest_cost_per_minute
        played = policy.evaluate(Queue, 300, seed=seed, env_kwargs=size, baseline=rule)
        return 100 * (played.mean_return / played.baseline_mean_return - 1)

    return {"% from the best": gap(), "% on 20 jobs": gap(fewest=20, most=20)}


def _workshop(policy: tfrl.Policy, seed: int) -> Scores:
    def saving(**size: int) -> float:
        rules = [earliest_deadline, least_slack, most_weight_per_minute]
        played = policy.evaluate(Workshop, 200, seed=seed, env_kwargs=size, baseline=rules)
        return 100 * (1 - played.mean_return / played.baseline_mean_return)

    return {"% below the best rule's cost": saving(), "% with 3 machines": saving(machines=3)}


def _games(outcome: str, opponent: Any, games: int, policy: tfrl.Policy, seed: int) -> Scores:
    seats = policy.evaluate(episodes=games, seed=seed, opponents=opponent).seats
    return {f"% {outcome} as {seat}": 200 * x[outcome] / games for seat, x in seats.items()}


def _spread(policy: tfrl.Policy, seed: int) -> Scores:
    from mpe2 import simple_spread_v4

    def to_its_landmark(seat: int, seen: np.ndarray) -> int:
        x, y = seen[4 + 2 * seat : 6 + 2 * seat] - 0.3 * seen[:2]  # Less where it would coast.
        return int(np.argmax([0.03, -x, x, -y, y]))

    def mean_return(act: Callable[[int, np.ndarray], int]) -> float:
        game, total = simple_spread_v4.parallel_env(), 0.0
        for episode in range(100):
            seen, _ = game.reset(seed=1_000 * seed + episode)
            while game.agents:
                seen, rewards, *_ = game.step({x: act(i, seen[x]) for i, x in enumerate(seen)})
                total += statistics.fmean(rewards.values())
        return total / 100

    players = (lambda *_: 0, to_its_landmark, lambda seat, seen: policy.act(seen))
    still, rule, ours = map(mean_return, players)
    return {"% of the way to the rule": 100 * (ours - still) / (rule - still), "return": ours}


class Row(NamedTuple):
    env: Any
    settings: dict[str, Any]
    budget: dict[str, Any]
    score: Callable[[tfrl.Policy, int], Scores]


_PICKS = dict(pick_from="observation")
ROWS = {
    "backlog": Row(Queue, _PICKS, dict(steps=100_000), _backlog),
    "workshop": Row(Workshop, _PICKS, dict(time_budget="5m"), _workshop),
    "noughts": Row(
        "pettingzoo:tictactoe_v3",
        {},
        dict(time_budget="5m"),
        functools.partial(_games, "losses", perfect_noughts, 2_000),
    ),
    "connect_four": Row(
        "pettingzoo:connect_four_v3",
        {},
        dict(time_budget="20m"),
        functools.partial(_games, "wins", two_moves_ahead, 400),
    ),
    "spread": Row("mpe2.simple_spread_v4:parallel_env", {}, dict(time_budget="10m"), _spread),
}


def measure(name: str, seed: int, folder: Path, given: dict[str, Any]) -> Scores:
    row, logdir = ROWS[name], folder / f"{name}-{seed}"
    if not (cached := logdir.with_suffix(".json")).exists():
        settings = {"agent": "auto"} | row.settings | (given or row.budget)
        run = tfrl.fit(
            env=row.env, logdir=logdir, resume=True, seed=seed, progress=False, **settings
        )
        cached.write_text(json.dumps(row.score(run.policy, seed) | {"steps": run.steps}))
    return json.loads(cached.read_text())


def print_sizes() -> None:
    """The action space is the same for all, so only the items that are there differ."""
    print_header("Items", "An update of d3qn, ms", "An action, ms", "Replay for a step, bytes")
    for count in (20, 200, 2_000):
        env = Queue(count, count)
        settings = dict(pick_from="observation", warmup_steps=0, updates_per_cycle=1, threads=1)
        agent = tfrl.Agent(
            "d3qn", env.observation_space, spaces.Discrete(2_000), progress=False, **settings
        )
        tracemalloc.start()
        for seed in range(200):
            jobs = env.reset(seed=seed)[0]
            after, reward, *_ = env.step(0)
            agent.observe(jobs, 0, reward, after, True, learn=False)
        held = tracemalloc.get_traced_memory()[0] / 200
        tracemalloc.stop()
        calls = agent.learn, functools.partial(agent.act, jobs, explore=False)
        print_row((f"{count:,}", *(f"{_milliseconds(x):.3g}" for x in calls), f"{held:,.0f}"))


def _milliseconds(call: Callable[[], object]) -> float:
    """Of CPU time, once it has been compiled."""
    call()
    return 1e3 * statistics.median(timeit.repeat(call, timer=time.process_time, repeat=9, number=1))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help=", ".join([*ROWS, "sizes"]))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1001, 1002, 1003])
    parser.add_argument("--settings", default="{}")
    parser.add_argument("--folder", type=Path, default=Path("runs/lists_and_games"))
    options = parser.parse_args()
    given, names = parse_mapping("settings", options.settings), options.names or [*ROWS, "sizes"]
    print_header("Task", "Figure", "By seed", "Median")
    for name in (name for name in ROWS if name in names):
        runs = [measure(name, seed, options.folder, given) for seed in options.seeds]
        for figure in runs[0]:
            values = [run[figure] for run in runs]
            print_row((name, figure, joined(values, ".4g"), f"{statistics.median(values):.4g}"))
    if "sizes" in names:
        print_sizes()


if __name__ == "__main__":
    main()
