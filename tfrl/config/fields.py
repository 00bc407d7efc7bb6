"""How a component declares its settings: as a small frozen dataclass of these fields.

A group of settings may hold other groups. Names are flat all the same: a setting has one name as
a flag, a YAML key and a keyword.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tfrl.common.errors import UsageError

# Works out a default. Its argument has an attribute for each setting and each fact about the task.
Rule = Callable[[Any], Any]
AUTO = "auto"
BY_THE_SAME_AGENT = "by the same agent"  # Inherited only then, since it tells presets apart.


class Condition(NamedTuple):
    """When a setting has an effect."""

    text: str
    holds: Callable[[Any], bool]


class Limits(NamedTuple):
    text: str
    hold: Callable[[float], bool]


ANY_NUMBER = Limits("a finite number", math.isfinite)
POSITIVE = Limits("above 0", lambda x: x > 0)
NOT_NEGATIVE = Limits("0 or more", lambda x: x >= 0)
AT_LEAST_TWO = Limits("2 or more", lambda x: x >= 2)
FRACTION = Limits("from 0 to 1", lambda x: 0 <= x <= 1)
POSITIVE_FRACTION = Limits("above 0 and at most 1", lambda x: 0 < x <= 1)
FRACTION_BELOW_ONE = Limits("0 or more and below 1", lambda x: 0 <= x < 1)


@dataclasses.dataclass(frozen=True)
class Setting:
    default: Any
    help: str
    limits: Limits = ANY_NUMBER
    choices: tuple[str, ...] = ()  # For a number, the words that it takes as well.
    takes_code: bool = False  # Besides its choices, it takes `module:name`.
    only: Condition | None = None
    resumable: bool = False  # It may be changed when a run is resumed.
    inherited: bool | str = False  # A warm start takes it from a source whose weights need it.
    parser: Callable[[Any], Any] | None = None  # For a value with a structure of its own.
    rule: Rule | None = None  # Gives the value if there is none.
    # The schema fills these in.
    name: str = ""
    type: Any = None


def setting(default: Any, help: str, limits: Limits = ANY_NUMBER, **options: Any) -> Any:
    """A dataclass field. `options` are the other fields of `Setting`."""
    metadata = {"setting": Setting(default, help, limits, **options)}
    return dataclasses.field(default_factory=lambda: default, metadata=metadata)


def derived(rule: Rule, help: str, limits: Limits = ANY_NUMBER, **options: Any) -> Any:
    """A setting that, unless it is given, follows from the others when the run starts."""
    return setting(None, help, limits, rule=rule, **options)


def group(kind: type, only: Condition | None = None) -> Any:
    """A field that holds another group of settings."""
    return dataclasses.field(default_factory=kind, metadata={"group": kind, "only": only})


def when(name: str, value: Any) -> Condition:
    """The condition that another setting has this value."""
    return Condition(f"runs with {name}={str(value).lower()}", lambda c: getattr(c, name) == value)


def refuse_if(is_meaningless: object, message: str) -> None:
    """For a group's `__post_init__`."""
    if is_meaningless:
        raise UsageError(message)
