"""Says in a few seconds how an environment will be read, and whether it can be trained on.

  python -m tfrl.check --env=my_code:MyEnv

The status is 0 if it can be trained on, and 2 if not.
"""

import contextlib
import json
import sys
import textwrap
from typing import Any

from tfrl.cli.command import Command, Flags
from tfrl.cli.setting_flags import add_setting_flag, settings_among
from tfrl.envs.watchdog import watchdog
from tfrl.evaluation.verdict import number
from tfrl.training.checking import check
from tfrl.training.config import SCHEMA

_SETTINGS = (
    *("env", "env_kwargs", "wrappers", "agent", "num_envs", "env_workers", "actions", "info_keys"),
    *("action_mask", "observation_keys", "channels", "one_hot_limit"),
    *("pixels", "frame_size", "frame_stack", "sticky_actions", "noop_max", "terminal_on_life_loss"),
)


def run(given: Flags) -> int:
    # What an environment prints must not end up inside the JSON.
    with contextlib.redirect_stdout(sys.stderr), watchdog():
        report = check(settings_among(given), given.get("config"))
    print(json.dumps(report) if given.get("json") else "\n".join(_lines(report)))
    return 0 if report["can_train"] else 2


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
