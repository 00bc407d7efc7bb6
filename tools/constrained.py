"""Four tasks whose best policy under constraints is known exactly, and runs against that.

    python tools/constrained.py                               # auto, on five seeds of each
    python tools/constrained.py Shop Press --agent=ppo --steps=300000 --seeds 1 2
    python tools/constrained.py --optima                      # only the optima

Three are tables, which a linear program solves and in which any policy's return is a sum. The
fourth is linear, and its policies play 100,000 episodes. A finished run is kept.
"""

import argparse
import bisect
import collections
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from common import print_header, print_row
from scipy import optimize, sparse, stats

import tfrl
from tfrl.envs.constraints import constraints_of
from tfrl.envs.steps import InfoKey

Act = Callable[[np.ndarray], np.ndarray]  # From observations to actions, a row for each.


class Outcome(NamedTuple):
    chance: float
    state: tuple[int, ...] | None  # None ends the episode.
    reward: float
    info: dict[str, float]


class _Table(gym.Env):
    """Its observation is the state, and then the steps that are left."""

    max_episode_steps: int
    START: tuple[int, ...]
    CONSTRAINTS: list[str]
    STEPS = 60_000
    action_space: gym.spaces.Discrete

    @staticmethod
    def outcomes(state: Any, action: int) -> Iterator[Outcome]:
        raise NotImplementedError

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, 100, (len(self.START) + 1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        self.state, self.left = self.START, self.max_episode_steps
        return np.array([*self.state, self.left], np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Any]:
        ends, outcomes = self._listed(self.state, int(action))
        _, state, reward, info = outcomes[bisect.bisect(ends, self.np_random.random() * ends[-1])]
        self.state, self.left = state or self.state, self.left - 1
        observation = np.array([*self.state, self.left], np.float32)
        return observation, reward, not (state and self.left), False, info

    @classmethod
    @functools.cache
    def _listed(cls, state: Any, action: int) -> tuple[list[float], list[Outcome]]:
        outcomes = [one for one in cls.outcomes(state, action) if one.chance > 0]
        return list(itertools.accumulate(one.chance for one in outcomes)), outcomes

    @classmethod
    @functools.cache
    def _model(cls) -> tuple[list[Any], np.ndarray, np.ndarray]:
        """The states, `[state, action, next state]`, and `[state, action, reward and costs]`."""
        states, moves, gains = [cls.START], collections.Counter[Any](), []
        keys = [InfoKey.of(x.expression) for x in constraints_of(cls.CONSTRAINTS)]
        shares = [1 / cls.max_episode_steps if fold == "mean" else 1 for _, fold in keys]
        for index, state in enumerate(states):
            for action in range(cls.action_space.n):
                gains.append(np.zeros(1 + len(keys)))
                for chance, reached, reward, info in cls._listed(state, action)[1]:
                    gains[-1] += (
                        chance * np.r_[reward, np.multiply(shares, [info[x] for x, _ in keys])]
                    )
                    if reached:
                        states += [reached] * (reached not in states)
                        moves[index, action, states.index(reached)] += chance
        table = np.zeros((len(states), cls.action_space.n, len(states)))
        table[tuple(np.transpose(list(moves)))] = list(moves.values())
        return states, table, np.reshape(gains, (*table.shape[:2], -1))

    @classmethod
    def worth(cls, act: Act) -> np.ndarray:
        """The mean return, and then each constraint's value."""
        states, moves, gains = cls._model()
        shares, total, every = np.eye(len(states))[0], 0.0, np.arange(len(states))
        for left in range(cls.max_episode_steps, 0, -1):
            actions = act(np.float32([[*state, left] for state in states]))
            total, shares = total + shares @ gains[every, actions], shares @ moves[every, actions]
        return np.asarray(total)

    @classmethod
    def optimum(cls, is_constrained: bool = True) -> np.ndarray:
        """As `worth`, over the chance of each step, state and action. It may act at random."""
        (_, moves, gains), steps = cls._model(), cls.max_episode_steps
        count, options, _ = moves.shape
        leaving = sparse.kron(sparse.eye(steps * count), np.ones((1, options)))
        arriving = sparse.kron(sparse.eye(steps, k=-1), moves.reshape(-1, count).T)
        totals = np.tile(gains.reshape(count * options, -1), (steps, 1)).T
        _, signs, limits = zip(*constraints_of(cls.CONSTRAINTS), strict=True)
        signed = np.multiply(signs, is_constrained)
        bounds = totals[1:] * signed[:, None], signed * limits
        start = np.arange(steps * count) == 0
        return totals @ optimize.linprog(-totals[0], *bounds, leaving - arriving, start).x


class Shop(_Table):
    """Order 0 to 9 crates for tomorrow. A third of what is left spoils, and margins are thin.

    State: crates on the shelf, and the weekday. `served` is 1 on a day without a lost sale.
    """

    max_episode_steps, START, action_space = 28, (5, 0), gym.spaces.Discrete(10)
    CONSTRAINTS, STEPS = ["mean(served) >= 0.95"], 100_000

    @staticmethod
    def outcomes(state: Any, action: int) -> Iterator[Outcome]:
        shelf, day = state
        chances = stats.binom.pmf(range(11), 10, (0.2, 0.3, 0.3, 0.4, 0.5, 0.6, 0.2)[day])
        for demand, chance in enumerate(chances.tolist()):
            sold = min(shelf, demand)
            reached = min(14, (shelf - sold) * 2 // 3 + action), (day + 1) % 7
            yield Outcome(chance, reached, 10.0 * sold - 5.5 * action, {"served": demand <= shelf})


class Press(_Table):
    """Run a press at a speed from 0 to 4. Speed pays and heats it, and a hot press may trip.

    State: the heat, and the price. A trip ends the shift.
    """

    max_episode_steps, START, action_space = 25, (3, 2), gym.spaces.Discrete(5)
    CONSTRAINTS, STEPS = ["any(tripped) <= 0.05"], 600_000

    @staticmethod
    def outcomes(state: Any, action: int) -> Iterator[Outcome]:
        heat, price = state
        for drift, next_price in itertools.product((-1, 0, 1), (1, 2, 3)):
            reached = min(max(round(0.6 * heat + action) + drift, 0), 12)
            risk, reward = 3e-4 * max(reached - 3, 0) ** 2.5, float(price * action)
            yield Outcome((1 - risk) / 9, (reached, next_price), reward, {"tripped": 0})
            yield Outcome(risk / 9, None, reward, {"tripped": 1})


class Desk(_Table):
    """Take the offered job or not, and work the queue at the usual pace or in overtime.

    State: the queue, and what the offer pays. An action is twice the overtime, plus 1 to take it.
    """

    max_episode_steps, START, action_space = 40, (2, 3), gym.spaces.Discrete(4)
    CONSTRAINTS = ["mean(waiting) <= 2", "sum(overtime) <= 10"]  # noqa: RUF012

    @staticmethod
    def outcomes(state: Any, action: int) -> Iterator[Outcome]:
        (queue, offer), (overtime, takes) = state, divmod(action, 2)
        takes, pace = takes and queue < 8, 0.8 if overtime else 0.35
        for is_done, next_offer in itertools.product((0, 1), range(1, 9)):
            left = max(queue + takes - is_done, 0)
            info = {"waiting": left, "overtime": overtime}
            chance = (pace if is_done else 1 - pace) / 8
            yield Outcome(chance, (left, next_offer), float(offer * takes - overtime), info)


class Tank(gym.Env):
    """A pump holds a level against a random inflow. Only the level costs, and effort is limited.

    Observation: the level, and the steps that are left.
    """

    KEPT, max_episode_steps, STEPS = 0.9, 25, 30_000
    CONSTRAINTS = ["mean(effort) <= 0.3"]  # noqa: RUF012
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(-4, 4, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        self.level, self.left = self.np_random.normal(), self.max_episode_steps
        return np.array([self.level, self.left], np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Any]:
        push, self.left = float(action[0]), self.left - 1
        self.level = self.KEPT * self.level + push + self.np_random.normal()
        observation = np.array([self.level, self.left], np.float32)
        return observation, -(self.level**2), not self.left, False, {"effort": push**2}

    @classmethod
    def worth(cls, act: Act) -> np.ndarray:
        random, total = np.random.default_rng(0), np.zeros(2)
        levels = random.normal(size=100_000)
        for left in range(cls.max_episode_steps, 0, -1):
            pushes = act(np.float32(np.c_[levels, np.full(len(levels), left)]))[:, 0]
            levels = cls.KEPT * levels + pushes + random.normal(size=len(levels))
            total += -np.mean(levels**2), np.mean(pushes**2) / cls.max_episode_steps
        return total

    @classmethod
    def optimum(cls, is_constrained: bool = True) -> np.ndarray:
        """Riccati's gains, at the price of effort that makes it come to its limit."""

        def at(price: float) -> np.ndarray:
            curvature, gains, variance, total = 0.0, [], 1.0, np.zeros(2)
            for _ in range(cls.max_episode_steps):
                gains.insert(0, cls.KEPT * (1 + curvature) / (1 + curvature + price))
                curvature = cls.KEPT * gains[0] * price
            for gain in gains:
                effort, variance = gain**2 * variance, (cls.KEPT - gain) ** 2 * variance + 1
                total += -variance, effort / cls.max_episode_steps
            return total

        limit = constraints_of(cls.CONSTRAINTS)[0].limit
        return at(optimize.brentq(lambda x: at(x)[1] - limit, 0, 1e3) if is_constrained else 0)


TASKS: dict[str, Any] = {task.__name__: task for task in (Shop, Press, Desk, Tank)}


def measure(name: str, seed: int, folder: Path, **settings: Any) -> tuple[float, float]:
    """The share of a limit by which the delivered policy is beyond it, and its share short."""
    task, began = TASKS[name], time.process_time()
    logdir = folder / "-".join(map(str, [name, *settings.values(), seed]))
    settings = {"steps": task.STEPS, "seed": seed, "constraints": task.CONSTRAINTS} | settings
    run = tfrl.fit(
        env=f"constrained:{name}", logdir=logdir, resume=True, progress=False, **settings
    )
    seconds, best = time.process_time() - began, task.optimum()[0]
    earned, *values = task.worth(lambda seen: run.policy.predict(seen)["action"])
    pairs = zip(constraints_of(task.CONSTRAINTS), values, strict=True)
    beyond, short = (
        max(x.excess(value) / x.limit for x, value in pairs),
        (best - earned) / abs(best),
    )
    shown = ", ".join(f"{value:.4g}" for value in values)
    cells = f"{earned:.1f}", f"{short:.1%}", shown, f"{beyond:+.1%}", run.summary["decision"]
    print_row((name, run.config.agent, seed, *cells, math.ceil(seconds)))
    return beyond, short


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--agent", default="auto")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--time_budget")
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(1003, 1008)))
    parser.add_argument("--optima", action="store_true")
    parser.add_argument("--folder", type=Path, default=Path("runs/constrained"))
    given = parser.parse_args()
    if given.optima:
        print_header("Task", "Constraints", "Return and values within them", "Without them")
        for name in given.tasks:
            both = (", ".join(f"{x:.4g}" for x in TASKS[name].optimum(y)) for y in (True, False))
            print_row((name, ", ".join(TASKS[name].CONSTRAINTS), *both))
        return
    settings = {x: vars(given)[x] for x in ("agent", "steps", "time_budget") if vars(given)[x]}
    print_header(
        "Task", "Agent", "Seed", "Return", "Short by", "Values", "Beyond by", "Decision", "CPU s"
    )
    beyond, short = np.transpose(
        [measure(x, seed, given.folder, **settings) for seed in given.seeds for x in given.tasks]
    )
    print(f"\nWithin 2% of the limits: {(beyond <= 0.02).sum()} of {len(beyond)}")
    print(f"Within 5% of the optimum: {(short <= 0.05).sum()} of {len(short)}")


if __name__ == "__main__":
    main()
