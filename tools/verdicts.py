"""Measures the verdict itself, on players whose true lead is known, for docs/reference/verdict.md.

    python tools/verdicts.py [--verdicts=25] [--first_seed=1000]

Each verdict goes through the probe, the evaluator and the sequential test, as a run's does. The
policy takes action 1, and two baselines take actions 0 and 2, which are as good as each other.
"""

import argparse
import collections
import contextlib
import functools
import itertools
import math
from collections.abc import Callable

import gymnasium as gym
import numpy as np
from common import print_header, print_row

from tfrl.envs.factory import find_env
from tfrl.envs.probe import Probe
from tfrl.evaluation.comparison import KEEP_BASELINE, USE_POLICY, Comparison, Experience, compare
from tfrl.evaluation.environments import Stream
from tfrl.evaluation.episodes import Allowance, EvaluationProtocol, Evaluator, Scorecard
from tfrl.evaluation.players import ConstantPlayer
from tfrl.evaluation.statistics import Tails
from tfrl.spaces.interface import Interface

Noise = Callable[[np.random.Generator, int], float]  # From a generator and the day.
DAYS, TRAINING_EPISODES, RARE = 40, 2_000, 0.01


def lognormal(rng: np.random.Generator, day: int) -> float:
    return (rng.lognormal(0, 1.2) - math.exp(0.72)) / math.sqrt(math.expm1(1.44) * math.exp(1.44))


def rare(rng: np.random.Generator, day: int) -> float:
    return ((rng.random() < RARE) - RARE) / math.sqrt(RARE * (1 - RARE))


# Each has a mean of 0 and a standard deviation of 1.
NOISES: dict[str, Noise] = {
    "ordinary": lambda rng, day: rng.normal(),
    "heavy tail of gains": lognormal,
    "heavy tail of losses": lambda rng, day: -lognormal(rng, day),
    "rare gain": rare,
    "rare loss": lambda rng, day: -rare(rng, day),
    "list of scenarios": lambda rng, day: (day - (DAYS - 1) / 2) / math.sqrt((DAYS**2 - 1) / 12),
}
# In simulator steps, which are episodes here. Two seconds of this simulator give far more.
ALLOWANCES = {"slow": 30, "cheap": 2_000}
LEADS = (0.0, 0.01, 0.5)


class OneDecision(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Discrete(3)

    def __init__(self, kind: str, lead: float) -> None:
        self.noise, self.lead = NOISES[kind], lead
        self.day, self.days = 0, DAYS if kind == "list of scenarios" else 1

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple:
        super().reset(seed=seed)
        self.day = (self.day + 1) % self.days
        self.weather = self.np_random.normal(0, 0.3)  # All players share it.
        return np.float32([self.weather]), {}

    def step(self, action: int) -> tuple:
        own = self.lead + self.noise(self.np_random, self.day)
        others = self.np_random.normal(0, 0.01, 3)[action]
        return np.float32([0]), self.weather + (own if action == 1 else others), True, False, {}


def trained(make: Callable[[], gym.Env], seed: int) -> Experience:
    """What a run would have seen that took the policy's action half of the time."""
    env, rewards = make(), []
    env.reset(seed=seed)
    for episode in range(TRAINING_EPISODES):
        rewards.append(env.step(episode // DAYS % 2)[1])
        env.reset()
    every, recent = np.sort(rewards), np.sort(rewards[-TRAINING_EPISODES // 4 :])
    return Experience(Tails(every, every, len(every)), Tails(recent, recent, len(recent)))


def verdicts(kind: str, lead: float, steps: int, seeds: range) -> list[Comparison]:
    make = functools.partial(OneDecision, kind, lead)
    with contextlib.closing(Probe(find_env(make))) as probe:
        probed = probe.run(Interface.of(probe.env))
    evaluator, found = Evaluator(probed, EvaluationProtocol()), []
    for seed in seeds:
        players = (ConstantPlayer(probed.interface.actions, np.array(x)) for x in (1, 0, 2))
        policy, first, second = (Scorecard(evaluator, x, Stream(seed)) for x in players)
        allowance, baselines = Allowance(evaluator, steps), {"first": first, "second": second}
        found.append(compare(policy, baselines, allowance, trained(make, seed)))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verdicts", type=int, default=25, help="for each kind, lead and cost")
    parser.add_argument("--first_seed", type=int, default=1_000)
    options = parser.parse_args()
    starts = itertools.count(options.first_seed, options.verdicts)
    names = ("Wrong `use_policy`", "Wrong `keep_baseline`", "Clear lead found", "Return covered")
    print_header("Returns", *names)
    totals = collections.defaultdict(list)
    for kind in NOISES:
        rows = collections.defaultdict(list)
        for lead, (cost, steps) in itertools.product(LEADS, ALLOWANCES.items()):
            first = next(starts)
            for one in verdicts(kind, lead, steps, range(first, first + options.verdicts)):
                wrong = KEEP_BASELINE if lead > 0 else USE_POLICY
                rows[names[lead > 0]].append(one.decision == wrong)
                if (lead, cost) == (0.5, "cheap"):
                    rows[names[2]].append(one.decision == USE_POLICY)
                rows[names[3]].append(
                    bool(one.interval and one.interval[0] <= lead <= one.interval[1])
                )
        print_row((kind, *(f"{sum(rows[name])} of {len(rows[name])}" for name in names)))
        for name in names:
            totals[name] += rows[name]
    print_row(("All", *(f"{np.mean(totals[name]):.1%}" for name in names)))


if __name__ == "__main__":
    main()
