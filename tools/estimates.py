"""Measures estimates from logs against true returns, for docs/reference/evidence.md.

    python tools/estimates.py                        # every task, on the seed for reports
    python tools/estimates.py stock pole --seed=1    # some of them
    python tools/estimates.py --held_out             # on a tenth of each log, as a run does

Each task has three logs of its rule, from narrow to wide, and four policies, good and bad.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import pandas as pd
import tasks
from common import print_header, print_row

from tfrl.datasets.dataset import Dataset, Wanted
from tfrl.datasets.reading import read_dataset
from tfrl.evaluation.estimates import Estimator
from tfrl.evaluation.players import Predictor
from tfrl.spaces.interface import Interface

Rule = Callable[[np.ndarray], Any]
# The share of random choices, or the noise on amounts as a share of half their range.
WIDTHS = {"narrow": 0.08, "medium": 0.3, "wide": 0.7}
STEPS_IN_A_LOG, STEPS_FOR_THE_TRUTH = 20_000, 150_000


class Task(NamedTuple):
    make: Callable[[], gym.Env]
    policies: dict[str, Rule]  # The first is the one that was logged.


def misread(rule: Rule, scale: Any = 1, shift: Any = 0) -> Rule:
    """The rule on a gauge that is off."""
    return lambda observation: rule(observation * np.float32(scale) + np.float32(shift))


def by_the_price(observation: np.ndarray) -> np.ndarray:
    return np.clip([12 * (observation[2] - observation[1])], -500, 500)


def balance(observation: np.ndarray) -> int:
    return int(observation @ [0.05, 0.2, 3, 1] > 0)


TASKS = {
    "stock": Task(
        tasks.Stock,
        {
            "rule": tasks.stock_rule,
            "lavish": misread(tasks.stock_rule, [1, 1, 1.25, 1]),
            "sparing": misread(tasks.stock_rule, [1, 1, 0.7, 1]),
            "constant": lambda observation: 2,
        },
    ),
    "battery": Task(
        tasks.Battery,
        {
            "rule": tasks.battery_rule,
            "late": misread(tasks.battery_rule, shift=[0, 0, 0, -1]),
            "gentle": lambda observation: 0.7 * tasks.battery_rule(observation),
            "by the price": by_the_price,
        },
    ),
    "heating": Task(
        tasks.Heating,
        {
            "rule": tasks.heating_rule,
            "cooler": misread(tasks.heating_rule, shift=[0.7, 0.7, 0, 0, 0]),
            "warmer": misread(tasks.heating_rule, shift=[-1, -1, 0, 0, 0]),
            "constant": lambda observation: np.float32([25]),
        },
    ),
    "pole": Task(
        lambda: gym.make("CartPole-v1", max_episode_steps=100),
        {
            "rule": balance,
            "no speed": misread(balance, [1, 0, 1, 0]),
            "leaning": misread(balance, shift=[0, 0, 0.1, 0]),
            "constant": lambda observation: 0,
        },
    ),
    "workshop": Task(
        tasks.Workshop,
        {
            "rule": tasks.workshop_rule,
            "first things first": lambda x: 0 if x[0] else tasks.workshop_rule(x),
            "longest queue": lambda x: int(x[:3].argmax()),
            "patient": lambda x: tasks.workshop_rule(x) if x[:3].sum() > 2 else int(x[3:].argmax()),
        },
    ),
    "reactor": Task(
        tasks.Reactor,
        {
            "rule": tasks.reactor_rule,
            "cooler": misread(tasks.reactor_rule, shift=[0, 3, 0, 0]),
            "less feed": lambda observation: tasks.reactor_rule(observation) - [20, 0],
            "constant": lambda observation: np.float32([110, 355]),
        },
    ),
}


def play(env: gym.Env, rule: Rule, width: float, steps: int, seed: int) -> Iterator[dict[str, Any]]:
    """A row for each step of whole episodes."""
    random, space, episode = np.random.default_rng(seed), env.action_space, 0
    while steps > 0:
        (observation, _), is_over = env.reset(seed=int(random.integers(2**31))), False
        while not is_over:
            action = usual = rule(observation)
            row = {"episode": episode, "observation": observation}
            if width and isinstance(space, gym.spaces.Box):
                noise = random.normal(0, width * (space.high - space.low) / 2)
                action = np.clip(usual + noise, space.low, space.high)
            elif width and isinstance(space, gym.spaces.Discrete):
                action = random.integers(space.n) if random.random() < width else usual
                row["propensity"] = width / space.n + (1 - width) * (action == usual)
            observation, reward, terminated, truncated, _ = env.step(action)
            steps, is_over = steps - 1, terminated or truncated
            yield row | {"action": action, "reward": reward, "terminated": terminated}
        episode += 1


def log_of(task: Task, width: float, seed: int, has_propensities: bool) -> Dataset:
    env, rule = task.make(), next(iter(task.policies.values()))
    table = pd.DataFrame(play(env, rule, width, STEPS_IN_A_LOG, seed))
    for role in ("observation", "action"):
        values = np.reshape(table.pop(role).tolist(), (len(table), -1))
        table = table.join(pd.DataFrame(values).add_prefix(f"{role}_"))
    if not has_propensities:
        table = table.drop(columns="propensity", errors="ignore")
    interface = Interface.of(env)
    return read_dataset(table, {}, Wanted(interface, lambda *_: interface, True))


def true_return(task: Task, rule: Rule, width: float, path: Path) -> float:
    """Over many episodes that are in no log. It is kept in `path`."""
    if not path.exists():
        total = episodes = 0
        for row in play(task.make(), rule, width, STEPS_FOR_THE_TRUTH, 2**20):
            total, episodes = total + row["reward"], row["episode"] + 1
        path.write_text(json.dumps(total / episodes))
    return json.loads(path.read_text())


def as_policy(rule: Rule, interface: Interface) -> Predictor:
    return Predictor(interface, lambda x: {"action": np.array(list(map(rule, x["observation"])))})


def pairs(name: str, seed: int, is_held_out: bool, folder: Path) -> Iterator[dict[str, Any]]:
    """The medium log of a task with choices has propensities."""
    task = TASKS[name]
    for width, noise in WIDTHS.items():
        log = log_of(task, noise, seed, has_propensities=width == "medium")
        held_out = log.episodes.held_out(np.random.default_rng(seed)) if is_held_out else None
        estimator = Estimator(log, seed, held_out)
        logged = true_return(task, task.policies["rule"], noise, folder / f"{name}-{width}.json")
        for policy, rule in task.policies.items():
            truth = true_return(task, rule, 0, folder / f"{name}-{policy}.json")
            estimate = estimator.estimate(as_policy(rule, log.interface))
            low, high = estimate.estimate_interval or (0, 0)
            outcome = "weak_support" if estimate.findings else estimate.decision
            numbers = (f"{x:.5g}" for x in (logged, truth, estimate.estimated_return, low, high))
            print_row((name, width, policy, *numbers, outcome))
            is_covered = low - 1e-6 <= truth <= high + 1e-6
            yield {"outcome": outcome, "is_covered": is_covered, "lead": truth - logged}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--seed", type=int, default=1001)
    parser.add_argument("--held_out", action="store_true")
    parser.add_argument("--folder", type=Path, default=Path("runs/true-returns"))
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    print_header("Task", "Log", "Policy", "Logged", "True", "Estimate", "From", "To", "Outcome")
    table = pd.DataFrame(
        row for name in given.tasks for row in pairs(name, given.seed, given.held_out, given.folder)
    )
    is_flagged, is_chosen = table["outcome"] == "weak_support", table["outcome"] == "use_policy"
    counts = {
        "Flagged": is_flagged,
        "Covered, of the rest": table["is_covered"][~is_flagged],
        "Worse, and called better": is_chosen[table["lead"] < 0],
        "Better, and called so": is_chosen[table["lead"] > 0],
    }
    print_header(*counts)
    print_row(f"{one.sum()} of {len(one)}" for one in counts.values())


if __name__ == "__main__":
    main()
