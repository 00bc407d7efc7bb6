"""What a setting declares besides its type: help, limits, and when it applies."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple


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
class About:
    help: str
    limits: Limits
    choices: tuple[str, ...]
    only: Condition | None
    resumable: bool


def setting(
    default: Any,
    help: str,
    limits: Limits = ANY_NUMBER,
    *,
    choices: tuple[str, ...] = (),
    only: Condition | None = None,
    resumable: bool = False,
) -> Any:
    """A dataclass field. A `resumable` setting may be changed when a run is resumed."""
    metadata = {"about": About(help, limits, choices, only, resumable)}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=dict, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def derived(help: str, limits: Limits = ANY_NUMBER, **options: Any) -> Any:
    """A setting that, unless given, is worked out from the others when the run starts."""
    return setting(None, help, limits, **options)
