"""From a sweep's flags, and on a resume what it stored, to one checked `Sweep`."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from tfrl.common.errors import UsageError
from tfrl.config.files import read_config
from tfrl.config.values import parse_count, split_list
from tfrl.sweeping.record import Sweep
from tfrl.sweeping.space import read_space
from tfrl.training.config import SCHEMA

_AXES = {"agents": "agent", "envs": "env", "seeds": "seed"}
_FOR_A_SEARCH = ("trials", "prune", "final_seeds")
_FINAL_SEEDS = 3


def requested_sweep(given: dict[str, Any], stored: Sweep | None) -> Sweep:
    asked = json.loads(json.dumps(_parse(given)))  # As it will be read back.
    if stored:
        _refuse_changes(stored, asked)
        asked.pop("flag_settings")
    sweep = dataclasses.replace(stored or Sweep(), **asked)
    for axis, setting in _AXES.items():
        if not getattr(sweep, axis) and setting != "seed" and setting in sweep.file_settings:
            setattr(sweep, axis, [sweep.file_settings[setting]])
    sweep.seeds = sweep.seeds or ([1] if sweep.space else [1, 2, 3])
    if not sweep.envs or not (sweep.agents or "agent" in sweep.space):
        raise UsageError("Name what to run, as in --agents=ddpg,sac --envs=Pendulum.")
    if sweep.space:
        _complete_search(sweep)
    elif extra := [name for name in _FOR_A_SEARCH if name in asked]:
        raise UsageError(f"--{extra[0]} has no effect without --search. Remove it.")
    return sweep


def positive_count(name: str, value: str) -> int:
    if (count := parse_count(name, value)) < 1:
        raise UsageError(f"{name} must be above 0, not {value}.")
    return count


def _parse(given: dict[str, Any]) -> dict[str, Any]:
    settings = SCHEMA.parse_all(
        {name: value for name, value in given.items() if name in SCHEMA.settings}
    )
    asked: dict[str, Any] = {"flag_settings": settings}
    for axis, setting in (_AXES | {"final_seeds": "seed"}).items():
        if axis in given:
            asked[axis] = [SCHEMA.parse(setting, item) for item in split_list(given[axis])]
            if not asked[axis] or len(set(asked[axis])) < len(asked[axis]):
                raise UsageError(f"--{axis} needs a list with no repeats, such as a,b,c.")
    for axis, setting in _AXES.items():
        if setting in settings:
            if axis in asked:
                raise UsageError(f"Give --{axis} or --{setting}, not both.")
            asked[axis] = [settings.pop(setting)]
    if "config" in given:
        asked["file_settings"] = read_config(Path(given["config"]).expanduser(), SCHEMA).values
    if "search" in given:
        asked["space"] = read_space(Path(given["search"]).expanduser())
    if "trials" in given:
        asked["trials"] = positive_count("trials", given["trials"])
    return asked | ({"prune": given["prune"]} if "prune" in given else {})


def _refuse_changes(stored: Sweep, asked: dict[str, Any]) -> None:
    """A grid may gain agents, environments and seeds, and a search may gain trials."""
    fixed = {"file_settings": "config", "space": "search"}
    fixed |= {axis: axis for axis in _AXES} if stored.space else {}
    changed = [
        flag
        for name, flag in fixed.items()
        if name in asked and asked[name] != getattr(stored, name)
    ]
    changed += [n for n, v in asked["flag_settings"].items() if stored.flag_settings.get(n) != v]
    if changed:
        raise UsageError(
            f"--{changed[0]} cannot change when a sweep is resumed. Leave it out, or start a new "
            "sweep."
        )


def _complete_search(sweep: Sweep) -> None:
    if len(sweep.agents) > 1 or len(sweep.envs) > 1:
        raise UsageError(
            "A search takes one agent and one environment. To try several agents, list them "
            "under agent in the search space."
        )
    for name in sweep.space.keys() & sweep.flag_settings.keys():
        raise UsageError(f"{name} is both searched and set by a flag. Remove one.")
    first = max(sweep.seeds) + 1
    sweep.final_seeds = sweep.final_seeds or list(range(first, first + _FINAL_SEEDS))
    if set(sweep.final_seeds) & set(sweep.seeds):
        raise UsageError("--final_seeds must differ from --seeds, on which the winner is chosen.")
