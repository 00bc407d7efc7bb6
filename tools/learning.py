"""Reproduces the tables in docs/reference/results.md.

    python tools/learning.py              # every row
    python tools/learning.py swing c51    # the rows with one of these tasks or agents
    python tools/learning.py memory       # one table of targets.py
    python tools/learning.py sac-swing    # one row
    python tools/learning.py quick        # a row for each family of agents, on three seeds

Each run is `tfrl.fit` with no setting but its seed and those in its row. A score is the mean over
100 new episodes, of its last policy and of the one that it delivered. For a task of suite.py, it is
in the units of the task that it disguises. others.py lists the packages that some rows need.
The tool fails if a row is worse than in results.json. It reuses finished runs, so it can be
restarted; after a change to the code, give it a new --folder.
"""

import argparse
import concurrent.futures
import contextlib
import json
import multiprocessing
from pathlib import Path
from statistics import median
from typing import Any

import results
from common import print_header, print_row
from suite import SUITE
from targets import OWN_LOOP, QUICK, QUICK_SEEDS, TABLES, Row

import tfrl
from tfrl.cli import export
from tfrl.common.process import available_cores

_FIRST_SEED = 1001  # Lower seeds may be used for tuning.


def measure(row: Row, seed: int, folder: Path) -> dict[str, Any]:
    logdir = folder / f"{row.name}-{seed}"
    cached = logdir.with_suffix(".json")
    if cached.exists():
        return json.loads(cached.read_text())
    if row.measure:
        folder.mkdir(parents=True, exist_ok=True)
        result = dict(last=row.measure(seed, logdir), findings=[])
    else:
        result = _train_and_score(row, seed, logdir)
    cached.write_text(json.dumps(result))
    return result


def _train_and_score(row: Row, seed: int, logdir: Path) -> dict[str, Any]:
    entry, findings, models = SUITE.get(row.task), [], dict(last=logdir, delivered=logdir)
    env = entry.env if entry else row.task
    if row.agent == OWN_LOOP:
        _train_in_a_plain_loop(row.task, seed).export(logdir)
    else:
        settings = dict(row.settings, steps=row.steps or entry.steps, seed=seed, progress=False)
        settings |= dict(info_keys=[row.info_key]) if row.info_key else {}
        run = tfrl.fit(row.agent, env, logdir=logdir, resume=True, baseline="none", **settings)
        findings = [finding["code"] for finding in run.summary["findings"]]
        if run.summary["delivered_step"] != run.steps:
            models["last"] = logdir / "last"
            checkpoint = logdir / "checkpoints" / str(run.steps)
            with contextlib.redirect_stdout(None):
                export.run(dict(logdir=str(checkpoint), output=str(models["last"])))
    baseline, unit = row.rule or (entry and entry.rule) or "none", entry.to_plain if entry else 1
    played = {
        model: tfrl.load(model).evaluate(
            env, row.episodes, max_episode_steps=row.episode_steps, seed=seed, baseline=baseline
        )
        for model in set(models.values())
    }
    key = row.info_key or "mean_return"
    scores = {name: played[model].scores()[key] * unit for name, model in models.items()}
    return scores | dict(findings=findings, rule=played[logdir].baseline_mean_return)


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


def report(row: Row, runs: list[dict[str, Any]], stored: dict[str, Any]) -> bool:
    """Returns whether the row is no worse than the stored one."""
    last = [run["last"] for run in runs]
    target = median(run["rule"] for run in runs) if runs[0].get("rule") else row.target
    goal = ""
    if target is not None:
        target -= row.slack * abs(target)
        is_met = round(row.statistic(last), 6) >= target
        goal = f"{row.statistic.__name__} {results.shown([target])}" + " MISSED" * (not is_met)
    is_worse = bool(stored) and results.is_worse(last, stored["last"])
    before = results.shown(stored["last"]) + " WORSE NOW" * is_worse if stored else ""
    delivered = results.shown([run["delivered"] for run in runs]) if "delivered" in runs[0] else ""
    findings = ", ".join(sorted(code for run in runs for code in run["findings"]))
    print_row((row.name, results.shown(last), before, delivered, goal, findings))
    return not is_worse


def labels_of(row: Row, runs: list[dict[str, Any]]) -> dict[str, Any]:
    table = next(name for name, rows in TABLES.items() if row in rows)
    labels = dict(table=table, agent=row.agent, task=row.task.rpartition(":")[2])
    if runs[0].get("rule"):
        labels["for_comparison"] = f"The rule: {results.shown([median(x['rule'] for x in runs)])}"
    return labels


def as_stored(row: Row, runs: list[dict[str, Any]], first_seed: int) -> dict[str, Any]:
    names = (name for name in ("last", "delivered") if name in runs[0])
    scores = {name: [round(run[name], 3) for run in runs] for name in names}
    return dict(steps=row.steps or SUITE[row.task].steps, first_seed=first_seed, **scores)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="tables, agents, tasks or rows")
    parser.add_argument("--folder", type=Path, default=Path("runs/learning"))
    parser.add_argument("--first_seed", type=int, default=_FIRST_SEED)
    parser.add_argument("--parallel", type=int, default=available_cores())
    parser.add_argument("--write", action="store_true", help="store rows that had all their seeds")
    options = parser.parse_args()
    is_quick = "quick" in options.names
    wanted, stored = set(options.names) | (QUICK if is_quick else set()), results.load()
    rows = [
        row
        for table, some in TABLES.items()
        for row in some
        if not wanted or wanted & {table, row.agent, row.task, row.name}
    ]
    if not rows:
        parser.error("no row has one of these names")
    print_header("Row", "Last policy, by seed", "Stored", "Delivered", "Target", "Findings")
    context, is_sound = multiprocessing.get_context("spawn"), True
    with concurrent.futures.ProcessPoolExecutor(options.parallel, context) as pool:
        seeds = range(options.first_seed, options.first_seed + (QUICK_SEEDS if is_quick else 99))
        started = [
            [pool.submit(measure, row, s, options.folder) for s in seeds[: row.seeds]]
            for row in rows
        ]
        for row, futures in zip(rows, started, strict=True):
            runs = [future.result() for future in futures]
            is_sound &= report(row, runs, stored.get(row.name, {}))
            if options.write and len(runs) == row.seeds:
                labels = stored.get(row.name, labels_of(row, runs))
                stored[row.name] = labels | as_stored(row, runs, options.first_seed)
                results.save(stored)
    raise SystemExit(0 if is_sound else 1)


if __name__ == "__main__":
    main()
