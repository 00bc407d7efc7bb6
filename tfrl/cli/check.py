"""Says in a few seconds how an environment will be read, and whether it can be trained on.

  python -m tfrl.check --env=my_code:MyEnv

The status is 0 if it can be trained on, and 2 if not.
"""

import collections
import contextlib
import dataclasses
import json
import statistics
import sys
import textwrap
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.cli.command import Command, Flags
from tfrl.cli.setting_flags import add_setting_flag, settings_among
from tfrl.common.errors import RunError, UsageError
from tfrl.envs.probe import LONGEST_EPISODE, ProbedEnv
from tfrl.envs.random_play import RandomPlayer, global_generators_kept
from tfrl.envs.watchdog import watchdog
from tfrl.evaluation import findings
from tfrl.evaluation.findings import Finding
from tfrl.evaluation.verdict import number
from tfrl.training.agent_choice import fitting_agents
from tfrl.training.config import SCHEMA
from tfrl.training.resolve import open_plan

_SECONDS, _MOST_EPISODES = 2.0, 100
_STEPS_TO_JUDGE_AN_ENDING = 1_000
_SETTINGS = (
    *("env", "env_kwargs", "wrappers", "agent", "num_envs", "env_workers", "actions", "info_keys"),
    *(
        "action_mask",
        "observation_keys",
        "sets",
        "pick_from",
        "channels",
        "one_hot_limit",
        "players",
        "opponents",
    ),
    *("pixels", "frame_size", "frame_stack", "sticky_actions", "noop_max", "terminal_on_life_loss"),
)


def run(given: Flags) -> int:
    # What an environment prints must not end up inside the JSON.
    with contextlib.redirect_stdout(sys.stderr), watchdog():
        report = check(settings_among(given), given.get("config"))
    print(json.dumps(report) if given.get("json") else "\n".join(_lines(report)))
    return 0 if report["can_train"] else 2


def check(settings: Mapping[str, Any], config_file: str | None) -> dict[str, Any]:
    """`can_train` is False if a run could not start, or would soon stop with an error."""
    report: dict[str, Any] = {"can_train": False}
    try:
        with open_plan(settings, config_file, default_agent="auto") as (plan, probed, _):
            if probed is None:
                raise UsageError("Name an environment with --env.")
            report |= {
                "env": plan.config.env,
                "spaces": plan.interface.describe()
                + ([plan.lineup.describe()] if plan.lineup else []),
                "agents": fitting_agents(plan.interface.actions.space),
                "agent": plan.config.agent,
                "one_copy_because": probed.traits.why_lone,
                "time_limit": probed.time_limit,
            }
            play = _RandomPlay(probed)
            report |= play.figures() | {"can_train": play.fault is None}
            found = [*findings.about_the_simulator(plan.traits, plan.interface), *play.findings()]
    except (UsageError, RunError) as error:
        found = [Finding("unusable", str(error))]
    return report | {"findings": [dataclasses.asdict(finding) for finding in found]}


class _RandomPlay:
    """Plays for a few seconds. A lone environment finishes the episode that it has begun."""

    def __init__(self, probed: ProbedEnv) -> None:
        self._probed = probed
        self._episodes: list[tuple[float, int]] = []
        self._rewards: set[float] = set()
        self._outside: collections.Counter[str] = collections.Counter()
        self._steps, self._seconds = 0, 0.0
        with contextlib.closing(probed.make()) as env, global_generators_kept():
            player = RandomPlayer(env, probed.interface, probed.factory.name)
            self._play(player)
        self.fault = player.fault
        self._unfinished = int(player.batch.tally.lengths[0]) if player.is_playing else 0

    def figures(self) -> dict[str, Any]:
        figures: dict[str, Any] = {"episodes": len(self._episodes), "steps": self._steps}
        figures["steps_per_second"] = self._steps / self._seconds
        columns = zip(*self._episodes, strict=True)
        for name, values in zip(("return", "length"), columns, strict=False):
            figures[f"mean_{name}"] = statistics.fmean(values)
            figures[f"{name}_range"] = min(values), max(values)
        return figures

    def findings(self) -> Iterator[Finding]:
        if self.fault:
            yield Finding("env_fault", f"After {self._steps:,} random steps, {self.fault}")
        for name, count in self._outside.items():
            yield Finding(
                "outside_space",
                f"{name} lay outside the bounds of its space in {count:,} of {self._steps:,} "
                "steps. Training copes, but check the bounds and the values' units.",
            )
        limit = self._probed.time_limit or self._probed.factory.is_atari
        if self._unfinished >= _STEPS_TO_JUDGE_AN_ENDING and not limit:
            yield Finding(
                "endless_episode",
                f"An episode had not ended after {self._unfinished:,} random steps. If none "
                "ever does, evaluation cuts them short. To set a limit, add --wrappers="
                "'[{gymnasium.wrappers:TimeLimit: {max_episode_steps: 500}}]'.",
            )
        if self._rewards == {0.0}:
            yield Finding(
                "no_reward",
                f"Every reward in {self._steps:,} random steps was 0. If the reward is only rare, "
                "expect to need many steps, or add rewards on the way to the goal.",
            )

    def _play(self, player: RandomPlayer) -> None:
        deadline, tally = time.monotonic() + _SECONDS, player.batch.tally
        longest = max(LONGEST_EPISODE, self._probed.time_limit or 0)
        while len(self._episodes) < _MOST_EPISODES and not player.fault:
            is_step = player.is_playing
            must_go_on = is_step and self._probed.lone is not None
            if is_step and tally.lengths[0] >= longest:
                return
            if (began := time.monotonic()) > deadline and self._steps and not must_go_on:
                return
            player.next_move()
            self._seconds += time.monotonic() - began
            if is_step and not player.fault:
                self._steps += 1
                self._rewards.add(player.reward)
                self._note_bounds(player.batch.observations)
                if not player.is_playing:
                    self._episodes.append((tally.returns[0].item(), tally.lengths[0].item()))

    def _note_bounds(self, observation: dict[str, np.ndarray]) -> None:
        for leaf in self._probed.interface.observations.arrays:
            values, space = observation[leaf.name], leaf.space
            if isinstance(space, spaces.Box):
                with np.errstate(over="ignore"):
                    low, high = (x.astype(values.dtype) for x in (space.low, space.high))
                self._outside.update([leaf.name] * bool(((values < low) | (values > high)).any()))


def _lines(report: dict[str, Any]) -> list[str]:
    lines = []
    if "env" in report:
        lines += [f"{report['env']} is read as:", *(f"  {line}" for line in report["spaces"])]
        agents = f"Agents that fit: {', '.join(report['agents'])}. Chosen: {report['agent']}."
        lines += textwrap.wrap(agents, 100, subsequent_indent="  ")
        if report["one_copy_because"]:
            lines.append(f"There is one copy in a process, because {report['one_copy_because']}.")
    if report.get("steps"):
        lines.append(f"It takes {report['steps_per_second']:,.0f} steps a second.")
    if report.get("episodes"):
        worst, best = map(number, report["return_range"])
        lines.append(
            f"In {report['episodes']} episodes of random actions, the mean return is "
            f"{number(report['mean_return'])} ({worst} to {best}) and the mean length "
            f"{report['mean_length']:,.0f} ({' to '.join(map(str, report['length_range']))})."
        )
    lines += [f"{one['code']}: {one['message']}" for one in report["findings"]]
    return [*lines, f"It {'can' if report['can_train'] else 'cannot'} be trained on."]


COMMAND = Command("check", __doc__, run)
COMMAND.flag("config", "A YAML file of settings, as for train.", "FILE")
COMMAND.switch("json", "Print one JSON object.")
for _name in _SETTINGS:
    add_setting_flag(COMMAND, SCHEMA.settings[_name])
