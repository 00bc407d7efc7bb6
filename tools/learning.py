"""Reproduces the tables in docs/reference/results.md.

    python tools/learning.py              # every row
    python tools/learning.py swing c51    # the rows with one of these tasks or agents
    python tools/learning.py sac:swing    # one row

Each run is `tfrl.fit` with no setting but its steps and its seed, on a task of suite.py. The score
is its last policy's mean over 100 new episodes, in the units of the task that it disguises.
Finished runs are reused, so the tool can be restarted.
"""

import argparse
import concurrent.futures
import json
import multiprocessing
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from common import joined, print_header, print_row
from suite import SUITE

import tfrl
from tfrl.algorithms import q_learning
from tfrl.backend.settings import available_cores

OWN_LOOP = "Agent(dqn)"
_EPISODES = 100
_FIRST_SEED = 1001  # Lower seeds may be used for tuning.


class Row(NamedTuple):
    agent: str
    task: str
    target: float | None = None  # For a task that has a rule, the rule's score is the target.
    statistic: Callable[[Sequence[float]], float] = median
    seeds: int = 5


_ACTOR_CRITICS = ("ddpg", "td3", "sac")
_Q_AGENTS = [
    name for name in q_learning.ALGORITHM.presets if name != q_learning.ALGORITHM.recommended
]
ROWS = [
    Row("auto", "pole", 500),
    Row("auto", "gymnast", -85),
    Row("auto", "valley", -115),
    Row("auto", "lander", 200),
    Row("auto", "cab", 7),
    Row("dqn", "gymnast", -100),
    Row("dqn", "lander", 150),
    *(Row(agent, "swing", -175, min) for agent in _ACTOR_CRITICS),
    *(Row(agent, "smooth_valley", 90) for agent in _ACTOR_CRITICS),
    *(Row(agent, "smooth_lander", 200) for agent in _ACTOR_CRITICS),
    *(Row("auto", entry.name) for entry in SUITE.values() if entry.rule),
    Row("auto", "runner", 6_500, seeds=3),
    Row("auto", "jumper", 1_500, seeds=3),
    Row("auto", "strider", 1_000, seeds=3),
    Row("auto", "smooth_pole", seeds=3),
    *(Row(agent, "pole", 475) for agent in (*_Q_AGENTS, OWN_LOOP)),
]


def measure(row: Row, seed: int, folder: Path) -> dict[str, Any]:
    entry, logdir = SUITE[row.task], folder / f"{row.agent}-{row.task}-{seed}"
    cached = logdir.with_suffix(".json")
    if cached.exists():
        return json.loads(cached.read_text())
    findings = []
    if row.agent == OWN_LOOP:
        _train_in_a_plain_loop(row.task, seed).export(logdir)
    else:
        settings = dict(steps=entry.steps, seed=seed, progress=False)
        run = tfrl.fit(row.agent, entry.env, logdir=logdir, resume=True, **settings)
        findings = [finding["code"] for finding in run.summary["findings"]]
    baseline = entry.rule or "none"
    scores = tfrl.load(logdir).evaluate(entry.env, _EPISODES, seed=seed, baseline=baseline)
    result = dict(score=scores.mean_return * entry.to_plain, findings=findings)
    result["rule"] = scores.baseline_mean_return
    cached.write_text(json.dumps(result))
    return result


def _train_in_a_plain_loop(task: str, seed: int) -> tfrl.Agent:
    env, steps = SUITE[task].make(), SUITE[task].steps
    spaces = env.observation_space, env.action_space
    agent = tfrl.Agent("dqn", *spaces, steps=steps, seed=seed, progress=False)
    observation, _ = env.reset(seed=seed)
    for _ in range(steps):
        action = agent.act(observation)
        following, reward, terminated, truncated, _ = env.step(action)
        agent.observe(observation, action, reward, following, terminated, truncated)
        observation = env.reset()[0] if terminated or truncated else following
    return agent


def report(row: Row, results: list[dict[str, Any]]) -> bool:
    entry, scores = SUITE[row.task], [result["score"] for result in results]
    target = median(result["rule"] for result in results) if entry.rule else row.target
    is_met = target is None or round(row.statistic(scores), 6) >= target
    goal = "" if target is None else f"{row.statistic.__name__} {target:.1f}"
    findings = sorted(code for result in results for code in result["findings"])
    task = f"{entry.original or entry.name}{' (held out)' * entry.held_out}"
    cells = joined(scores, ".1f"), f"{median(scores):.1f}", goal + " MISSED" * (not is_met)
    print_row((row.agent, task, f"{entry.steps:,}", *cells, ", ".join(findings)))
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="agents, tasks or agent:task")
    parser.add_argument("--folder", type=Path, default=Path("runs/learning"))
    parser.add_argument("--first_seed", type=int, default=_FIRST_SEED)
    parser.add_argument("--parallel", type=int, default=available_cores())
    options = parser.parse_args()
    wanted = set(options.names)
    rows = [r for r in ROWS if not wanted or wanted & {r.agent, r.task, f"{r.agent}:{r.task}"}]
    if not rows:
        parser.error("no row has one of these names")
    print_header("Agent", "Task", "Steps", "Score by seed", "Median", "Target", "Findings")
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(options.parallel, context) as pool:
        seeds = range(options.first_seed, options.first_seed + max(row.seeds for row in rows))
        runs = [
            [pool.submit(measure, row, s, options.folder) for s in seeds[: row.seeds]]
            for row in rows
        ]
        met = [
            report(row, [run.result() for run in some])
            for row, some in zip(rows, runs, strict=True)
        ]
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
