"""A search space: for each setting, a list of choices or a range."""

from pathlib import Path
from typing import Any

from tfrl.common.errors import UsageError, suggestion
from tfrl.config import yaml_text
from tfrl.config.files import naming
from tfrl.config.values import parse_switch
from tfrl.training.config import SCHEMA

Space = dict[str, Any]  # Each value is a list, or a dict of low, high and log.
_RANGE_KEYS = ("low", "high", "log")
_NOT_SEARCHED = ("seed", "env", "threads")
_FORMS = "a list such as [32, 64], or a range such as {low: 1e-4, high: 1e-2, log: true}"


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


def corner(space: Space) -> dict[str, Any]:
    """One point of the space, with which the other settings can be checked at the start."""
    return {name: one[0] if isinstance(one, list) else one["high"] for name, one in space.items()}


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
