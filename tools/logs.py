"""Measures learning from logs and demonstrations, and reading a large log, for docs/logs.md.

    python tools/logs.py                  # everything
    python tools/logs.py cloning reading  # some of: cloning, improving, demonstrations, reading

Scores are the last policy's means over 100 new episodes. `reading` needs Linux and an idle machine.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from common import joined, print_header, print_row, run
from suite import SUITE

import tfrl

_READ = """
import re, sys, time, pandas
from tfrl.training.resolve import plan_run
peak = lambda: int(re.search(r"VmHWM:(.*)kB", open("/proc/self/status").read())[1]) / 1024
before, began = peak(), time.process_time()
plan_run(dict(agent="iql", dataset=sys.argv[1]), None)
print(time.process_time() - began, peak() - before)
"""


def trained(agent: str, task: str, seed: int, logdir: Path, **settings: Any) -> tfrl.Policy:
    settings |= dict(seed=seed, logdir=logdir, resume=True, progress=False)
    return tfrl.fit(agent, SUITE[task].env, **settings).policy


def score(policy: tfrl.Policy, task: str, seed: int) -> float:
    return policy.evaluate(episodes=100, seed=seed).mean_return * SUITE[task].to_plain


def recorded(task: str, episodes: int, seed: int, folder: Path) -> tuple[tfrl.Policy, Path]:
    """A policy that was trained on the task, and a log of its episodes."""
    teacher = trained("auto", task, seed, folder / f"auto-{task}-{seed}", steps=SUITE[task].steps)
    log = folder / f"{task}-{episodes}-{seed}.csv"
    if not log.exists():
        teacher.evaluate(episodes=episodes, seed=seed + 10_000, record=log)
    return teacher, log


def cloning(seeds: list[int], folder: Path) -> None:
    print_header("Task", "Random", "Teacher", "bc on 50 episodes", "Share of the way")
    for task in ("lander", "swing"):
        rows = []
        for seed in seeds:
            teacher, log = recorded(task, 50, seed, folder)
            clone = trained("bc", task, seed, folder / f"bc-{task}-{seed}", dataset=log)
            taught = teacher.evaluate(episodes=100, seed=seed, baseline="random")
            ends = np.array([taught.baseline_mean_return, taught.mean_return])
            rows.append([*ends * SUITE[task].to_plain, score(clone, task, seed)])
        random, teachers, clones = np.transpose(rows)
        shares = joined((clones - random) / (teachers - random), ".1%")
        print_row((SUITE[task].original, *map(joined, (random, teachers, clones)), shares))


def write_log(env: gym.Env, rule: Callable[[np.ndarray], Any], seed: int, path: Path) -> float:
    """Logs 300 episodes of the rule, with 3 actions in 10 at random. Gives their mean return."""
    random, rows, episodes = np.random.default_rng(seed), [], 300
    env.action_space.seed(seed)
    for episode in range(episodes):
        (observation, _), is_over = env.reset(seed=int(random.integers(2**31))), False
        while not is_over:
            action = env.action_space.sample() if random.random() < 0.3 else rule(observation)
            row = {f"observation_{i}": value for i, value in enumerate(observation)}
            row |= {f"action_{i}": value for i, value in enumerate(np.ravel(action))}
            observation, reward, terminated, truncated, _ = env.step(action)
            rows.append(dict(row, episode=episode, reward=reward, terminated=terminated))
            is_over = terminated or truncated
    table = pd.DataFrame(rows)
    table.to_csv(path, index=False)
    return table["reward"].sum() / episodes


def improving(seeds: list[int], folder: Path) -> None:
    print_header("Task", "The log", "Its rule without noise", "bc", "iql")
    for task in ("stock", "battery"):
        entry, rows = SUITE[task], []
        for seed in seeds:
            log = folder / f"{task}-rule-{seed}.csv"
            logged = write_log(entry.make(), entry.rule, seed, log)
            bc, iql = (
                trained(agent, task, seed, folder / f"{agent}-{task}-{seed}", dataset=log)
                for agent in ("bc", "iql")
            )
            cloned = bc.evaluate(episodes=100, seed=seed, baseline=entry.rule)
            scores = cloned.baseline_mean_return, cloned.mean_return, score(iql, task, seed)
            rows.append([logged, *scores])
        print_row((task, *(joined(column, ".1f") for column in np.transpose(rows))))


def demonstrations(seeds: list[int], folder: Path) -> None:
    print_header("Task", "Steps", "auto with 20 demonstrations")
    task, steps, scores = "valley", SUITE["valley"].steps // 2, []
    for seed in seeds:
        _, log = recorded(task, 20, seed, folder)
        logdir = folder / f"shown-{task}-{seed}"
        scores.append(
            score(trained("auto", task, seed, logdir, dataset=log, steps=steps), task, seed)
        )
    print_row((SUITE[task].original, f"{steps:,}", joined(scores, ".1f")))


def reading(seeds: list[int], folder: Path) -> None:
    print_header("Rows", "File, MiB", "Numbers as float32, MiB", "CPU seconds", "Added peak, MiB")
    names = [*(f"observation_{i}" for i in range(16)), "action_0", "action_1", "reward"]
    for rows in (100_000, 1_000_000):
        numbers = np.random.default_rng(seeds[0]).standard_normal((rows, len(names)), np.float32)
        table = pd.DataFrame(numbers, columns=names).assign(episode=np.arange(rows) // 200)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            path = Path(scratch, "log.csv")
            table.to_csv(path, index=False)
            seconds, added = map(float, run([sys.executable, "-c", _READ, str(path)]).split())
            sizes = (f"{size / 2**20:.0f}" for size in (path.stat().st_size, numbers.nbytes))
            print_row((f"{rows:,}", *sizes, f"{seconds:.1f}", f"{added:.0f}"))


def main() -> None:
    parts = {part.__name__: part for part in (cloning, improving, demonstrations, reading)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1001, 1002, 1003])
    parser.add_argument("--folder", type=Path, default=Path("runs/learning"))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.parts:
        parts[name](options.seeds, options.folder)


if __name__ == "__main__":
    main()
