"""What a sweep is asked to do: from its flags and search space, and as `sweep.json` keeps it."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from tfrl.common.errors import RunError, UsageError, check_format, suggestion
from tfrl.config import yaml_text
from tfrl.config.files import FORMAT_VERSION, naming, read_config
from tfrl.config.values import parse_switch, positive_count, split_list
from tfrl.storage import atomic, migrations
from tfrl.training.config import SCHEMA
from tfrl.training.plan import Plan
from tfrl.training.resolve import plan_run

FILE = "sweep.json"
FINISHED, PRUNED, STOPPED, FAILED = "finished", "pruned", "stopped", "failed"

_AXES = {"agents": "agent", "envs": "env", "seeds": "seed"}
_FOR_A_SEARCH = ("trials", "prune", "final_seeds")
_FINAL_SEEDS = 3
Space = dict[str, Any]  # Each value is a list, or a dict of low, high and log.
_RANGE_KEYS = ("low", "high", "log")
_NOT_SEARCHED = ("seed", "env", "threads")
_FORMS = "a list such as [32, 64], or a range such as {low: 1e-4, high: 1e-2, log: true}"


@dataclasses.dataclass
class Sweep:
    format_version: int = FORMAT_VERSION
    file_settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    flag_settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    agents: list[str] = dataclasses.field(default_factory=list)
    envs: list[str] = dataclasses.field(default_factory=list)
    seeds: list[int] = dataclasses.field(default_factory=list)
    # Only for a search.
    space: Space = dataclasses.field(default_factory=dict)
    trials: int = 20
    prune: bool = True
    final_seeds: list[int] = dataclasses.field(default_factory=list)
    candidates: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    # How each run ended, by its folder's name.
    outcomes: dict[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> "Sweep | None":
        if not (folder / FILE).is_file():
            return None
        try:
            stored = json.loads((folder / FILE).read_bytes())
            check_format(str(folder / FILE), stored["format_version"], FORMAT_VERSION)
            return cls(**stored)
        except UsageError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise UsageError(
                f"{folder / FILE} is damaged ({error!r}). Undo the edit, or resume each run "
                "with tfrl.train."
            ) from None

    def write(self, folder: Path) -> None:
        text = json.dumps(dataclasses.asdict(self), indent=1)
        try:
            atomic.write_file(folder / FILE, text.encode())
        except OSError as error:
            raise RunError(
                f"The sweep could not be written: {error}. Mend it, then resume."
            ) from None

    def plan(self, **own: Any) -> Plan:
        """What `train` would resolve, given the sweep's settings and one run's `own`."""
        flags, file = self.flag_settings | own, SCHEMA.parse_all(self.file_settings)
        return plan_run(*migrations.sweep_settings(flags, file, self.format_version))

    def is_given(self, name: str) -> bool:
        return (self.file_settings | self.flag_settings).get(name) is not None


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


def read_space(path: Path) -> Space:
    space: Space = {}
    for key, value, place in yaml_text.entries(path):
        with naming(place):
            name = SCHEMA.name(key, taken=space)
            if name in _NOT_SEARCHED:
                raise UsageError(f"{name} cannot be searched. Give it as a flag.")
            space[name] = _dimension(name, value)
    if not space:
        raise UsageError(f"{path} is empty. Give each setting to search {_FORMS}.")
    return space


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
        layer = read_config(Path(given["config"]).expanduser(), SCHEMA)
        asked["file_settings"] = migrations.config_file(layer).values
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


def _dimension(name: str, typed: Any) -> Any:
    if isinstance(typed, list) and typed:
        return [SCHEMA.parse(name, choice) for choice in typed]
    if not isinstance(typed, dict):
        raise UsageError(f"{name} needs {_FORMS}.")
    given = {str(key).lower(): value for key, value in typed.items()}
    for key in given.keys() - set(_RANGE_KEYS):
        raise UsageError(f"Unknown key '{key}'.{suggestion(key, _RANGE_KEYS)} Write {_FORMS}.")
    if given.get("low") is None or given.get("high") is None:
        raise UsageError(f"{name} needs both low and high.")
    low, high = SCHEMA.parse(name, given["low"]), SCHEMA.parse(name, given["high"])
    if type(low) not in (int, float):
        raise UsageError(f"{name} is not a number, so it needs a list of choices.")
    log = parse_switch("log", given.get("log", False))
    if low >= high or (log and low <= 0):
        raise UsageError(f"{name} needs low below high, and with log: true, above 0.")
    return {"low": low, "high": high, "log": log}
