"""Scores a trained policy.

python -m tfrl.evaluate --model=runs/my-run --episodes=100
python -m tfrl.evaluate --model=runs/my-run --dataset=log.csv
"""

import contextlib
import dataclasses
import json
import math
import statistics
import sys
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.api.policy import Policy, load
from tfrl.cli.command import Command, Flags, required
from tfrl.cli.watching import Video, Window
from tfrl.common.errors import UsageError
from tfrl.config.values import positive_count
from tfrl.envs.factory import find_env
from tfrl.evaluation.baselines import find_baselines
from tfrl.evaluation.compliance import Standing
from tfrl.evaluation.scores import Evaluation
from tfrl.evaluation.verdict import by_the_estimate, games, number, standing
from tfrl.serving.client import connect
from tfrl.training.config import SCHEMA


def run(given: Flags) -> None:
    model = required(given, "model", "runs/my-run")
    if given.keys() & {"dataset", "dataset_columns"}:
        print(_from_a_log(model, given))
        return
    viewers: list[Video | Window] = []
    viewers += [Video(Path(given["video"]).expanduser())] if "video" in given else []
    viewers += [Window()] if given.get("render") else []
    episodes = positive_count("episodes", given.get("episodes", 1 if viewers else 20))
    options: dict[str, Any] = {
        "seed": SCHEMA.parse("seed", given.get("seed", 0)),
        "env_kwargs": SCHEMA.parse("env_kwargs", given.get("env_kwargs")),
        "max_episode_steps": SCHEMA.parse(
            "eval_max_episode_steps", given.get("eval_max_episode_steps")
        ),
    }
    options["baseline"] = given.get("baseline")
    find_baselines(options["baseline"])  # A mistyped name should not wait for TensorFlow.
    options |= {name: given.get(name) for name in ("record", "players", "opponents")}
    if "wrappers" in given:
        options["wrappers"] = SCHEMA.parse("wrappers", given["wrappers"])
    if "env" in given:
        find_env(given["env"])

    def show(frame: np.ndarray, frames_per_second: float) -> None:
        for viewer in viewers:
            viewer(frame, frames_per_second)

    # What an environment prints must not end up inside the JSON.
    with contextlib.redirect_stdout(sys.stderr), contextlib.ExitStack() as stack:
        for viewer in viewers:
            stack.callback(viewer.close)
        on_frame = show if viewers else None
        policy = _policy(model, given, options["env_kwargs"])
        result = policy.evaluate(given.get("env"), episodes, on_frame=on_frame, **options)
    print(_as_json(result) if given.get("json") else _as_text(result))


def _policy(model: str, given: Flags, env_kwargs: dict[str, Any]) -> Policy:
    if model.lower().startswith(("http://", "https://")):
        return connect(model, given.get("env"), env_kwargs)
    return load(model, given.get("device", "auto"))


def _from_a_log(model: str, given: Flags) -> str:
    log = required(given, "dataset", "log.csv")
    for name in given.keys() - {"model", "dataset", "dataset_columns", "seed", "device", "json"}:
        raise UsageError(f"With --dataset no episode is played, so remove --{name}.")
    policy = _policy(model, given, {})
    estimate = policy.estimate(log, given.get("dataset_columns"), seed=given.get("seed", 0))
    figures = dataclasses.asdict(estimate)
    if given.get("json"):
        return json.dumps(figures | {"decision": estimate.decision})
    lines = [by_the_estimate(estimate.decision, figures)] if estimate.estimate_interval else []
    return "\n".join([*lines, *(f"{one['code']}: {one['message']}" for one in estimate.findings)])


def _as_json(result: Evaluation) -> str:
    def without_nan(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: without_nan(item) for key, item in value.items()}
        if isinstance(value, list):
            return [without_nan(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    compared = ("mean_task_return", "baseline_mean_return", "mean_advantage", "advantage_interval")
    summary = {
        name: getattr(result, name)
        for name in ("episodes", "confidence_interval", "baseline_returns", *compared)
    }
    return json.dumps(without_nan(result.scores() | summary | dataclasses.asdict(result)))


def _as_text(result: Evaluation) -> str:
    def shown(value: float, interval: tuple[float, float] | None = None) -> str:
        ends = f"  (95% confidence: {' to '.join(map(shown, interval))})" if interval else ""
        return number(value, decimals=2) + ends

    rows = {
        "episodes": str(result.episodes),
        "mean return": shown(result.mean_return, result.confidence_interval),
        "standard deviation": shown(result.std_return),
        "worst, best": f"{shown(min(result.returns))}, {shown(max(result.returns))}",
        "mean length": f"{statistics.fmean(result.lengths):.1f}",
    }
    if result.mean_task_return is not None:
        rows["task's own return"] = shown(result.mean_task_return)
    if result.baseline_mean_return is not None and result.mean_advantage is not None:
        rows["baseline's return"] = shown(result.baseline_mean_return)
        for name, returns in result.baselines.items() if len(result.baselines) > 1 else ():
            rows[f"  {name}"] = shown(statistics.fmean(returns))
        rows["lead over it"] = shown(result.mean_advantage, result.advantage_interval)
    rows |= {f"as {seat}": games(figures) for seat, figures in result.seats.items()}
    if result.alarm_steps is not None:
        rows["episodes with alarm"] = str(sum(step is not None for step in result.alarm_steps))
    if result.is_one_episode:
        rows["episodes"] += ", all the same, so they count as one"
    if result.capped_episodes:
        rows["cut short"] = str(result.capped_episodes)
    scores = result.scores()
    rows |= {f"mean {name}": f"{scores[name]:.4g}" for name in (*result.uncertainty, *result.info)}
    for one in map(Standing.from_record, result.constraints):
        rows.pop(f"mean {one.constraint.expression}", None)
        rows[str(one.constraint)] = standing(one)
    return "\n".join(f"{name:20} {value}" for name, value in rows.items())


COMMAND = Command("evaluate", __doc__, run)
COMMAND.flag("model", "A run, a folder of versions such as RUN/best, an export or a URL.", "PATH")
COMMAND.flag("env", "Default: the environment that the run evaluated in.", "NAME")
COMMAND.flag("env_kwargs", "Arguments for it, over the recorded ones.", "MAPPING")
COMMAND.flag("wrappers", "In place of the recorded ones; none removes them.", "LIST")
COMMAND.flag("episodes", "Episodes to play; by default 1 with --video or --render.", "20")
COMMAND.flag("seed", "Fixes the episodes.", "0")
COMMAND.flag("eval_max_episode_steps", "Cuts an episode short. Default: as in the run.", "STEPS")
COMMAND.flag(
    "baseline", "Also play the episodes with random, constant, module:name or a policy.", "none"
)
COMMAND.flag("players", "In a game: who the policy plays. Default: as in the run.", "LIST")
COMMAND.flag("opponents", "Who plays the rest: random, module:name or a policy.", "NAME")
COMMAND.flag("dataset", "Estimate the return from this log, in place of playing.", "FILE")
COMMAND.flag("dataset_columns", "As in train. Default: those that the policy knows.", "MAPPING")
COMMAND.flag("device", "Where the policy runs: auto, cpu or gpu.", "auto")
COMMAND.flag("record", "Write the steps to a new CSV file, which --dataset reads.", "FILE")
COMMAND.flag("video", "Record the episodes in an .mp4 or .gif file.", "FILE")
COMMAND.switch("render", "Show the episodes in a window.")
COMMAND.switch("json", "Print one JSON object.")
