"""Reproduces the tables in docs/reference/results.md.

    python tools/learning.py              # every row
    python tools/learning.py swing c51    # the rows with one of these tasks or agents
    python tools/learning.py memory       # one table of targets.py
    python tools/learning.py sac-swing    # one row

Each run is `tfrl.fit` with no setting but its seed and those in its row. The score is its last
policy's mean over 100 new episodes. For a task of suite.py, it is in the units of the task that it
disguises. others.py lists the packages that some rows need.
Finished runs are reused, so the tool can be restarted.
"""

import argparse
import concurrent.futures
import json
import multiprocessing
from pathlib import Path
from statistics import median
from typing import Any

from common import joined, print_header, print_row
from suite import SUITE
from targets import OWN_LOOP, TABLES, Row

import tfrl
from tfrl.common.process import available_cores

_EPISODES = 100
_FIRST_SEED = 1001  # Lower seeds may be used for tuning.


def measure(row: Row, seed: int, folder: Path) -> dict[str, Any]:
    entry, logdir = SUITE.get(row.task), folder / f"{row.name}-{seed}"
    cached = logdir.with_suffix(".json")
    if cached.exists():
        return json.loads(cached.read_text())
    env, findings = entry.env if entry else row.task, []
    if row.agent == OWN_LOOP:
        _train_in_a_plain_loop(row.task, seed).export(logdir)
    else:
        settings = dict(row.settings, steps=row.steps or entry.steps, seed=seed, progress=False)
        settings |= dict(info_keys=[row.info_key]) if row.info_key else {}
        run = tfrl.fit(row.agent, env, logdir=logdir, resume=True, **settings)
        findings = [finding["code"] for finding in run.summary["findings"]]
    baseline = (entry and entry.rule) or "none"
    played = tfrl.load(logdir).evaluate(env, _EPISODES, seed=seed, baseline=baseline)
    score = played.scores()[row.info_key or "mean_return"] * (entry.to_plain if entry else 1)
    result = dict(score=score, findings=findings, rule=played.baseline_mean_return)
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
    entry, scores = SUITE.get(row.task), [result["score"] for result in results]
    target = median(result["rule"] for result in results) if entry and entry.rule else row.target
    is_met = target is None or round(row.statistic(scores), 6) >= target
    style = ".2f" if max(map(abs, scores)) <= 1 else ".1f"
    goal = "" if target is None else f"{row.statistic.__name__} {target:{style}}"
    findings = sorted(code for result in results for code in result["findings"])
    task = f"{entry.original or entry.name}{' (held out)' * entry.held_out}" if entry else row.task
    agent = " ".join([row.agent, *(f"{name}={value}" for name, value in row.settings.items())])
    cells = joined(scores, style), f"{median(scores):{style}}", goal + " MISSED" * (not is_met)
    print_row((agent, task, f"{row.steps or entry.steps:,}", *cells, ", ".join(findings)))
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="tables, agents, tasks or rows")
    parser.add_argument("--folder", type=Path, default=Path("runs/learning"))
    parser.add_argument("--first_seed", type=int, default=_FIRST_SEED)
    parser.add_argument("--parallel", type=int, default=available_cores())
    options = parser.parse_args()
    wanted = set(options.names)
    rows = [
        row
        for table, some in TABLES.items()
        for row in some
        if not wanted or wanted & {table, row.agent, row.task, row.name}
    ]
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
